//===- LibraryCalls.cpp - The library call of each op that has one --------===//

#include "lib/Plan/CallBuilder.h"

#include <bit>

using namespace suffuse;
using Operand = CallBuilder::Operand;
using Parameters = SmallVector<CallBuilder::Parameter, 1>;

SmallVector<Value> CallBuilder::getBuffers(ArrayRef<Operand> operands) {
  return llvm::map_to_vector(operands, [&](const Operand &operand) -> Value {
    Address address = memory.addresses.at(operand.tensor);
    return plan::BufferOp::create(
        builder, op->getLoc(),
        plan::getBufferType(elementOf(operand.tensor), operand.shape,
                            operand.strides),
        address.space, address.source, address.offset);
  });
}

/// Whether the op runs in every call, while `input` changes only when the
/// prepare part runs.
bool CallBuilder::isPrepared(Value input) const {
  if (isa<plan::PrepareOp>(op->getParentOp()))
    return false;
  Operation *source = input.getDefiningOp();
  if (auto read = dyn_cast_or_null<dist::ReadOp>(source))
    return symbols.lookup<dist::WeightOp>(read.getPort());
  return isa_and_nonnull<plan::PrepareOp, arith::ConstantOp>(source);
}

void CallBuilder::call(StringRef kind, ArrayRef<Operand> inputs,
                       ArrayRef<Operand> outputs,
                       ArrayRef<Parameter> parameters,
                       FlatSymbolRefAttr fallback) {
  Dims prepared;
  for (auto [index, input] : llvm::enumerate(inputs))
    if (isPrepared(input.tensor))
      prepared.push_back(index);
  NamedAttrList named;
  for (const auto &[name, values] : parameters)
    named.append(name, builder.getDenseI64ArrayAttr(values));
  SmallVector<Value> read = getBuffers(inputs), written = getBuffers(outputs);
  plan::CallOp::create(builder, op->getLoc(), kind, read, written, prepared,
                       named.empty() ? nullptr
                                     : named.getDictionary(op->getContext()),
                       fallback);
}

static Parameters getPrecision(Operation *op) {
  if (graph::TargetAttr::of(op).isCuda() &&
      graph::NumericsAttr::of(op).getTf32() &&
      elementOf(op->getOperand(0)).isF32())
    return {{"tf32", {}}};
  return {};
}

/// `value` as [batch, rows, columns], with the batch among the rows if
/// `isFlat`. Gaps may not allow that.
static std::optional<Operand> asMatrices(Value value, bool isFlat) {
  ArrayRef<int64_t> shape = shapeOf(value);
  int64_t batch = isFlat ? 1 : product(shape.drop_back(2));
  Dims matrices = {batch, product(shape.drop_back()) / batch, shape.back()};
  std::optional<Dims> strides =
      plan::reshapeStrides(shape, plan::getStrides(value), matrices);
  if (!strides)
    return std::nullopt;
  return Operand(value, matrices, *strides);
}

static void callMatmul(Operation *op, ValueRange rhs, ValueRange biases,
                       CallBuilder &builder) {
  auto canBeFlat = [](Value value) {
    return asMatrices(value, /*isFlat=*/true).has_value();
  };
  Value lhs = op->getOperand(0);
  bool isFlat = rankOf(rhs.front()) == 2 && canBeFlat(lhs) &&
                llvm::all_of(op->getResults(), canBeFlat);
  SmallVector<Operand, 3> inputs = {*asMatrices(lhs, isFlat)}, outputs;
  for (auto [right, result] : llvm::zip(rhs, op->getResults())) {
    inputs.push_back(*asMatrices(right, isFlat));
    outputs.push_back(*asMatrices(result, isFlat));
  }
  llvm::append_range(inputs, biases);
  Parameters parameters = getPrecision(op);
  if (auto linear = dyn_cast<plan::LinearOp>(op); linear && linear.getGelu())
    parameters.push_back({"gelu", {}});
  builder.call("matmul", inputs, outputs, parameters);
}

static void callLibrary(OneOf<graph::MatmulOp, plan::LinearOp> auto op,
                        CallBuilder &builder) {
  ValueRange operands = op->getOperands();
  callMatmul(op, operands.slice(1, 1), operands.drop_front(2), builder);
}

static void callLibrary(plan::LinearGroupOp op, CallBuilder &builder) {
  callMatmul(op, op.getRhs(), op.getBiases(), builder);
}

/// Its own order may differ from this in dimensions of extent 1.
static Operand asChannelsLast(Value value) {
  return {
      value, shapeOf(value),
      plan::getStrides(shapeOf(value), plan::getChannelsLast(rankOf(value)))};
}

static void callConvolution(StringRef kind, auto op, ArrayRef<Operand> inputs,
                            CallBuilder &builder) {
  graph::ConvGeometry geometry = op.getGeometry();
  Parameters parameters = getPrecision(op);
  parameters.append({{"strides", geometry.strides},
                     {"dilations", geometry.dilations},
                     {"pad_low", geometry.padLow},
                     {"pad_high", geometry.padHigh}});
  builder.call(kind, inputs, asChannelsLast(op), parameters);
}

static void callLibrary(graph::ConvOp op, CallBuilder &builder) {
  SmallVector<Operand, 3> inputs = {asChannelsLast(op.getInput())};
  llvm::append_range(inputs, op->getOperands().drop_front());
  callConvolution("conv", op, inputs, builder);
}

static void callLibrary(graph::ConvFilterGradOp op, CallBuilder &builder) {
  callConvolution(
      "conv_filter_grad", op,
      {asChannelsLast(op.getCotangent()), asChannelsLast(op.getInput())},
      builder);
}

template <OneOf<plan::AttendOp, plan::AttendGradOp> OpTy>
static void callLibrary(OpTy op, CallBuilder &builder) {
  auto scale = static_cast<float>(op.getScale().convertToDouble());
  Parameters parameters = {{"scale", {std::bit_cast<uint32_t>(scale)}}};
  if (op.getCausal())
    parameters.push_back({"causal", {}});
  SmallVector<Operand, 4> inputs, outputs;
  llvm::append_range(inputs, op->getOperands());
  llvm::append_range(outputs, op->getResults());
  builder.call(OneOf<OpTy, plan::AttendOp> ? "attention" : "attention_grad",
               inputs, outputs, parameters, op.getFallbackAttr());
}

namespace {
template <typename OpTy>
struct CallModel
    : LibraryCallOpInterface::ExternalModel<CallModel<OpTy>, OpTy> {
  void buildCall(Operation *op, CallBuilder &builder) const {
    callLibrary(cast<OpTy>(op), builder);
  }
};
} // namespace

void suffuse::attachLibraryCalls(MLIRContext &context) {
  attachTo<CallModel, graph::MatmulOp, graph::ConvOp, graph::ConvFilterGradOp,
           plan::LinearOp, plan::LinearGroupOp, plan::AttendOp,
           plan::AttendGradOp>(context);
}
