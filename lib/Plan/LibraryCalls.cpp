//===- LibraryCalls.cpp - The library call of each op that has one --------===//

#include "lib/Plan/CallBuilder.h"

using namespace suffuse;
using Operand = CallBuilder::Operand;

SmallVector<Value> CallBuilder::getBuffers(ArrayRef<Operand> operands) {
  return llvm::map_to_vector(operands, [&](const Operand &operand) -> Value {
    Address address = memory.addresses.at(operand.tensor);
    return plan::BufferOp::create(
        builder, op->getLoc(),
        plan::getBufferType(elementOf(operand.tensor), operand.shape,
                            operand.order),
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
                       ArrayRef<Parameter> parameters) {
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
                                     : named.getDictionary(op->getContext()));
}

/// `value` as [batch, rows, columns], with the batch among the rows if
/// `isFlat`.
static Operand asMatrices(Value value, bool isFlat) {
  ArrayRef<int64_t> shape = shapeOf(value);
  int64_t batch = isFlat ? 1 : product(shape.drop_back(2));
  bool isRowMajor = plan::isSameOrder(shape, plan::getOrder(value),
                                      dimRange(0, rankOf(value)));
  return {value,
          {batch, product(shape.drop_back()) / batch, shape.back()},
          isRowMajor ? Dims{0, 1, 2} : Dims{0, 2, 1}};
}

static void callLibrary(OneOf<graph::MatmulOp, plan::LinearOp> auto op,
                        CallBuilder &builder) {
  bool isFlat = rankOf(op.getRhs()) == 2;
  SmallVector<Operand, 3> inputs = {asMatrices(op.getLhs(), isFlat),
                                    asMatrices(op.getRhs(), isFlat)};
  for (Value bias : op->getOperands().drop_front(2))
    inputs.emplace_back(bias);
  builder.call("matmul", inputs, asMatrices(op, isFlat));
}

static void callLibrary(graph::ConvOp op, CallBuilder &builder) {
  // Their own orders may differ from this in dimensions of extent 1.
  auto channelsLast = [](Value value) {
    return Operand(value, shapeOf(value), plan::getChannelsLast(rankOf(value)));
  };
  SmallVector<Operand, 3> inputs = {channelsLast(op.getInput())};
  for (Value operand : op->getOperands().drop_front())
    inputs.emplace_back(operand);
  graph::ConvGeometry geometry = op.getGeometry();
  builder.call("conv", inputs, channelsLast(op),
               {{"strides", geometry.strides},
                {"dilations", geometry.dilations},
                {"pad_low", geometry.padLow},
                {"pad_high", geometry.padHigh}});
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
  attachTo<CallModel, graph::MatmulOp, graph::ConvOp, plan::LinearOp>(context);
}
