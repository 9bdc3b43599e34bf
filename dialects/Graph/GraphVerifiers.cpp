//===- GraphVerifiers.cpp - Shape constraints of the tensor ops -----------===//

#include "dialects/Graph/Graph.h"

#include "mlir/Dialect/Utils/IndexingUtils.h"

#include <fmt/ranges.h>

using namespace suffuse;
using namespace suffuse::graph;

/// Keeps products of a convolution's attributes and extents from overflow.
static constexpr int64_t maxGeometry = int64_t{1} << 30;

static std::string toString(ArrayRef<int64_t> values) {
  return fmt::format("[{}]", fmt::join(values, ", "));
}

static LogicalResult verifyShape(Operation *op, StringRef role, Value value,
                                 ArrayRef<int64_t> expected) {
  if (!value || shapeOf(value) == expected)
    return success();
  return op->emitOpError() << "expects its " << role << " to have shape "
                           << toString(expected) << ", but it has "
                           << toString(shapeOf(value));
}

/// Checks that `list` has `size` entries, each in [least, most].
static LogicalResult verifyList(Operation *op, StringRef name,
                                ArrayRef<int64_t> list, int64_t size,
                                int64_t least, int64_t most = maxElements) {
  if (std::ssize(list) != size)
    return op->emitOpError() << "expects " << size << " entries in " << name
                             << ", but got " << toString(list);
  for (int64_t entry : list)
    if (entry < least || entry > most)
      return op->emitOpError()
             << "expects " << name << " to lie between " << least << " and "
             << most << ", but got " << toString(list);
  return success();
}

static LogicalResult verifyAscendingDims(Operation *op, ArrayRef<int64_t> dims,
                                         int64_t size, int64_t rank) {
  if (failed(verifyList(op, "dims", dims, size, 0, rank - 1)))
    return failure();
  if (llvm::adjacent_find(dims, std::greater_equal()) != dims.end())
    return op->emitOpError("expects dims to ascend, but got ")
           << toString(dims);
  return success();
}

static LogicalResult verifySameRank(Operation *op, Value input) {
  if (rankOf(input) == rankOf(op->getResult(0)))
    return success();
  return op->emitOpError("cannot change the rank from ")
         << rankOf(input) << " to " << rankOf(op->getResult(0));
}

/// Checks that `value` has the shape of the first operand, but for `dim`.
static LogicalResult verifyLikeInput(Operation *op, StringRef role, Value value,
                                     int64_t dim) {
  Dims expected(shapeOf(op->getOperand(0)));
  if (dim < rankOf(value))
    expected[dim] = shapeOf(value)[dim];
  return verifyShape(op, role, value, expected);
}

static LogicalResult verifyReadsInside(Operation *op, int64_t dim,
                                       Window window) {
  int64_t count = shapeOf(op->getResult(0))[dim];
  if (count - 1 > (int64_t{1} << 62) / window.numerator)
    return op->emitOpError("cannot take ")
           << count << " steps of " << window.numerator << " along dimension "
           << dim << ": their product is at most 2^62";
  int64_t last = window.getFirst(count - 1);
  int64_t extent = shapeOf(op->getOperand(0))[dim];
  if (last < extent)
    return success();
  return op->emitOpError("reads index ")
         << last << " of dimension " << dim << ", whose extent is " << extent;
}

LogicalResult WeightOp::verify() {
  return getName().empty() ? emitOpError("needs a name") : success();
}

LogicalResult IotaOp::verify() {
  return verifyList(*this, "strides", getStrides(), rankOf(*this),
                    -maxElements);
}

LogicalResult ReshapeOp::verify() {
  if (countOf(getInput()) == countOf(*this))
    return success();
  return emitOpError("cannot turn ")
         << countOf(getInput()) << " elements into " << countOf(*this);
}

LogicalResult TransposeOp::verify() {
  int64_t rank = rankOf(getInput());
  if (failed(verifyList(*this, "dims", getDims(), rank, 0, rank - 1)))
    return failure();
  if (!isPermutationVector(getDims()))
    return emitOpError("expects a permutation, but got ")
           << toString(getDims());
  return verifyShape(*this, "result", *this,
                     pick(shapeOf(getInput()), getDims()));
}

LogicalResult BroadcastOp::verify() {
  if (failed(verifyAscendingDims(*this, getDims(), rankOf(getInput()),
                                 rankOf(*this))))
    return failure();
  for (auto [extent, dim] : llvm::zip(shapeOf(getInput()), getDims()))
    if (extent != 1 && extent != shapeOf(*this)[dim])
      return emitOpError("cannot stretch an extent of ")
             << extent << " to " << shapeOf(*this)[dim];
  return success();
}

LogicalResult SliceOp::verify() {
  int64_t rank = rankOf(*this);
  if (failed(verifySameRank(*this, getInput())) ||
      failed(verifyList(*this, "start", getStart(), rank, 0)) ||
      failed(verifyList(*this, "step", getStep(), rank, 1)))
    return failure();
  for (int64_t dim = 0; dim < rank; ++dim)
    if (failed(verifyReadsInside(*this, dim, getWindow(dim))))
      return failure();
  return success();
}

LogicalResult ResizeOp::verify() {
  int64_t rank = rankOf(*this);
  if (failed(verifySameRank(*this, getInput())))
    return failure();
  ArrayRef<int64_t> none;
  if (getNumerators() &&
      (failed(verifyList(*this, "numerators", *getNumerators(), rank, 1)) ||
       failed(verifyList(*this, "denominators",
                         getDenominators().value_or(none), rank, 1)) ||
       failed(
           verifyList(*this, "phases", getPhases().value_or(none), rank, 0))))
    return failure();
  for (int64_t dim = 0; dim < rank; ++dim)
    if (failed(verifyReadsInside(*this, dim, getWindow(dim))))
      return failure();
  return success();
}

LogicalResult ReverseOp::verify() {
  return verifyAscendingDims(*this, getDims(), getDims().size(), rankOf(*this));
}

LogicalResult GatherOp::verify() {
  ArrayRef<int64_t> input = shapeOf(getInput());
  if (getDim() >= input.size())
    return emitOpError("has no dimension ") << getDimAttr().getInt();
  if (getAlong())
    return success(
        succeeded(verifyLikeInput(*this, "indices", getIndices(), getDim())) &&
        succeeded(verifyShape(*this, "result", *this, shapeOf(getIndices()))));
  Dims expected(input.take_front(getDim()));
  llvm::append_range(expected, shapeOf(getIndices()));
  llvm::append_range(expected, input.drop_front(getDim() + 1));
  return verifyShape(*this, "result", *this, expected);
}

LogicalResult ScatterOp::verify() {
  if (getDim() >= rankOf(*this))
    return emitOpError("has no dimension ") << getDimAttr().getInt();
  if (getKind() != Update::Replace && elementOf(*this).isInteger(1))
    return emitOpError("can only replace bools; cast them first");
  if (failed(verifyLikeInput(*this, "updates", getUpdates(), getDim())))
    return failure();
  ArrayRef<int64_t> updates = shapeOf(getUpdates());
  return verifyShape(*this, "indices", getIndices(),
                     hasIndexForEach() ? updates : updates.slice(getDim(), 1));
}

LogicalResult ConcatOp::verify() {
  if (getDim() >= rankOf(*this))
    return emitOpError("has no dimension ") << getDimAttr().getInt();
  Dims expected(shapeOf(*this));
  int64_t total = 0;
  for (Value input : getInputs()) {
    if (failed(verifySameRank(*this, input)))
      return failure();
    total += expected[getDim()] = shapeOf(input)[getDim()];
    if (failed(verifyShape(*this, "input", input, expected)))
      return failure();
  }
  expected[getDim()] = total;
  return verifyShape(*this, "result", *this, expected);
}

static bool holdsDigits(Value value) {
  return elementOf(value).isInteger(64) && rankOf(value) > 0 &&
         shapeOf(value).back() > DigitSumsOp::headerSize;
}

static LogicalResult verifyDigits(auto op, Value digits, Value number) {
  if (op.getWidth() < 1 || op.getWidth() > DigitSumsOp::maxWidth)
    return op.emitOpError("expects a width between 1 and ")
           << DigitSumsOp::maxWidth;
  if (!holdsDigits(digits))
    return op.emitOpError("expects a last dimension of 4 or more");
  return verifyShape(op, "result", number, shapeOf(digits).drop_back());
}

LogicalResult DigitSumsOp::verify() {
  int64_t rank = rankOf(getInput());
  if (failed(verifyAscendingDims(*this, getDims(), getDims().size(), rank)) ||
      failed(verifyDigits(*this, *this, {})))
    return failure();
  Dims shape = pick(shapeOf(getInput()), otherDims(rank, getDims()));
  shape.push_back(shapeOf(*this).back());
  return verifyShape(*this, "result", *this, shape);
}

LogicalResult FromDigitsOp::verify() {
  return verifyDigits(*this, getInput(), *this);
}

LogicalResult ReduceOp::verify() {
  int64_t rank = rankOf(getInput());
  if (failed(verifyAscendingDims(*this, getDims(), getDims().size(), rank)))
    return failure();
  Type element = elementOf(*this);
  if ((getKind() == Reduction::Mean && !isa<FloatType>(element)) ||
      (getKind() == Reduction::Sum && element.isInteger(1)))
    return emitOpError("cannot take the ") << stringifyEnum(getKind()) << " of "
                                           << element << "; cast it first";
  if (getKind() == Reduction::Moments &&
      (!element.isF64() || rank == 0 || shapeOf(getInput()).back() != 3 ||
       llvm::is_contained(getDims(), rank - 1)))
    return emitOpError("merges f64 triples, kept along the last dimension");
  if (getKind() == Reduction::Digits &&
      (!holdsDigits(getInput()) || llvm::is_contained(getDims(), rank - 1)))
    return emitOpError("merges sums of digits, kept along the last dimension");
  if (getExact() &&
      (getKind() != Reduction::Sum || !isa<Float32Type, Float64Type>(element)))
    return emitOpError("can be exact only as a sum of f32 or f64");
  return verifyShape(*this, "result", *this,
                     pick(shapeOf(getInput()), otherDims(rank, getDims())));
}

static LogicalResult verifyNormalisedDims(Operation *op, NormKind kind,
                                          int64_t count, Value input) {
  ArrayRef<int64_t> shape = shapeOf(input);
  if (kind != NormKind::Group && count < 1)
    return op->emitOpError("needs at least one dimension to normalise, but its "
                           "count is ")
           << count << " [bad_normalized_shape]";
  if (kind != NormKind::Group && count > std::ssize(shape))
    return op->emitOpError("cannot normalise the last ")
           << count << " dimensions of " << toString(shape)
           << ", which has only " << shape.size() << " [rank_too_large]";
  if (kind == NormKind::Group &&
      (count < 1 || shape.size() < 2 || shape[1] % count != 0))
    return op->emitOpError("cannot divide dimension 1 of ")
           << toString(shape) << " into " << count << " groups";
  return success();
}

LogicalResult MomentsOp::verify() {
  if (failed(verifyNormalisedDims(*this, getKind(), getCount(), getInput())))
    return failure();
  return verifyShape(
      *this, "result", *this,
      getMomentsShape(getKind(), getCount(), shapeOf(getInput())));
}

LogicalResult NormOp::verify() {
  if (failed(verifyNormalisedDims(*this, getKind(), getCount(), getInput())))
    return failure();
  if (getEps().isNegative() || !getEps().isFinite())
    return emitOpError("expects a finite eps that is not negative, but got ")
           << getEps().convertToDouble();
  for (Value value : {Value(getWeight()), Value(getBias()), Value(*this)})
    if (value && elementOf(value) != elementOf(getInput()))
      return emitOpError("mixes ")
             << elementOf(getInput()) << " and " << elementOf(value);
  ArrayRef<int64_t> shape = shapeOf(getInput());
  ArrayRef<int64_t> affine = getKind() == NormKind::Group
                                 ? shape.slice(1, 1)
                                 : shape.take_back(getCount());
  return success(
      succeeded(verifyShape(*this, "weight", getWeight(), affine)) &&
      succeeded(verifyShape(*this, "bias", getBias(), affine)) &&
      succeeded(verifyShape(*this, "moments", getMoments(),
                            getMomentsShape(getKind(), getCount(), shape))) &&
      succeeded(verifyShape(*this, "result", *this, shape)));
}

static LogicalResult verifySumType(Operation *product) {
  Type factor = elementOf(product->getOperand(0));
  Type sum = elementOf(product->getResult(0));
  if (sum == factor || (isNarrowFloat(factor) && sum.isF32()) ||
      (isFloat8(factor) && sum.isBF16()))
    return success();
  return product->emitOpError("cannot give ") << sum << " from " << factor;
}

LogicalResult MatmulOp::verify() {
  ArrayRef<int64_t> lhs = shapeOf(getLhs()), rhs = shapeOf(getRhs());
  if (lhs.size() < 2 || rhs.size() < 2 || lhs.back() != rhs[rhs.size() - 2] ||
      (rhs.size() > 2 && lhs.drop_back(2) != rhs.drop_back(2)))
    return emitOpError("cannot multiply ")
           << toString(lhs) << " by " << toString(rhs);
  if (failed(verifySumType(*this)))
    return failure();
  Dims expected(lhs);
  expected.back() = rhs.back();
  return verifyShape(*this, "result", *this, expected);
}

LogicalResult graph::verifyConvolution(Operation *op, ArrayRef<int64_t> input,
                                       ArrayRef<int64_t> filter,
                                       const ConvGeometry &geometry) {
  int64_t spatial = std::ssize(input) - 2;
  if (spatial < 1 || spatial > 3 || filter.size() != input.size())
    return op->emitOpError(
               "expects an input and a filter of equal rank 3, 4 or "
               "5, but got ")
           << toString(input) << " and " << toString(filter);
  if (filter[1] == 0 || input[1] == 0 || input[1] % filter[1] != 0 ||
      filter[0] % (input[1] / filter[1]) != 0)
    return op->emitOpError("cannot apply a filter of shape ")
           << toString(filter) << " to " << input[1] << " channels";
  auto isFaulty = [&](StringRef name, ArrayRef<int64_t> list, int64_t least) {
    return failed(verifyList(op, name, list, spatial, least, maxGeometry));
  };
  return failure(isFaulty("stride", geometry.strides, 1) ||
                 isFaulty("dilation", geometry.dilations, 1) ||
                 isFaulty("pad", geometry.padLow, 0) ||
                 isFaulty("pad", geometry.padHigh, 0));
}

/// Checks `convolved`, which has the shape of the convolution's result.
static LogicalResult verifyConvolved(Operation *op, StringRef role,
                                     Value convolved, ArrayRef<int64_t> input,
                                     ArrayRef<int64_t> filter,
                                     const ConvGeometry &geometry) {
  if (failed(verifyConvolution(op, input, filter, geometry)) ||
      failed(verifySumType(op)))
    return failure();
  Dims expected = {input[0], filter[0]};
  for (auto [i, stride] : llvm::enumerate(geometry.strides)) {
    int64_t padded = geometry.padLow[i] + input[i + 2] + geometry.padHigh[i];
    int64_t span = geometry.getWindow(i + 2, filter[i + 2]).span;
    if (span > padded)
      return op->emitOpError("has a filter that spans ")
             << span << " elements of a dimension with " << padded;
    expected.push_back((padded - span) / stride + 1);
  }
  return verifyShape(op, role, convolved, expected);
}

LogicalResult ConvOp::verify() {
  if (getBias() && elementOf(getBias()) != elementOf(getInput()))
    return emitOpError("mixes ")
           << elementOf(getInput()) << " and " << elementOf(getBias());
  ArrayRef<int64_t> filter = shapeOf(getFilter());
  if (failed(verifyConvolved(
          *this, "result", *this, shapeOf(getInput()), filter,
          rankOf(getInput()) > 2 ? getGeometry() : ConvGeometry())))
    return failure();
  if (std::ssize(getWholeExtents()) != rankOf(*this) - 1 ||
      std::ssize(getPhases()) != rankOf(*this) - 2)
    return emitOpError("has a list of the wrong length");
  return verifyShape(*this, "bias", getBias(), filter.take_front());
}

LogicalResult ConvFilterGradOp::verify() {
  return verifyConvolved(*this, "cotangent", getCotangent(),
                         shapeOf(getInput()), shapeOf(*this), getGeometry());
}

/// The query, the key, the value, the mask and the last keys.
static LogicalResult verifyAttentionOperands(auto op) {
  // A kernel keeps a block of queries and of results on its stack.
  constexpr int64_t maxDepth = 4096;
  for (Value operand :
       {op.getQuery(), op.getKey(), op.getValue(), op.getMask()})
    if (operand && rankOf(operand) != 4)
      return op.emitOpError("expects tensors of rank 4, but got ")
             << toString(shapeOf(operand));
  ArrayRef<int64_t> q = shapeOf(op.getQuery()), v = shapeOf(op.getValue());
  if (v[1] == 0 || q[1] % v[1] != 0)
    return op.emitOpError("cannot share ")
           << v[1] << " key heads among " << q[1];
  if (int64_t depth = std::max(q[3], v[3]); depth > maxDepth)
    return op.emitOpError("takes a depth of at most ")
           << maxDepth << ", not " << depth;

  Dims mask = {q[0], q[1], q[2], v[2]};
  if (op.getMask() && elementOf(op.getMask()) != elementOf(op.getQuery()))
    return op.emitOpError("mixes ")
           << elementOf(op.getQuery()) << " and " << elementOf(op.getMask());
  for (int64_t dim = 0; op.getMask() && dim < 4; ++dim)
    if (shapeOf(op.getMask())[dim] == 1)
      mask[dim] = 1;
  return success(succeeded(verifyShape(op, "key", op.getKey(),
                                       {q[0], v[1], v[2], q[3]})) &&
                 succeeded(verifyShape(op, "value", op.getValue(),
                                       {q[0], v[1], v[2], v[3]})) &&
                 succeeded(verifyShape(op, "mask", op.getMask(), mask)) &&
                 succeeded(verifyShape(op, "upto", op.getUpto(), q[2])));
}

/// The shape with so many `columns` for each query.
static Dims getRowsOf(Value query, int64_t columns) {
  Dims shape(shapeOf(query));
  shape.back() = columns;
  return shape;
}

LogicalResult AttentionOp::verify() {
  if (failed(verifyAttentionOperands(*this)))
    return failure();
  if (!getUnfinished() && elementOf(*this) != elementOf(getQuery()))
    return emitOpError("mixes ")
           << elementOf(getQuery()) << " and " << elementOf(*this);
  if (getUnfinished() && !elementOf(*this).isF32())
    return emitOpError("keeps its state in f32, not in ") << elementOf(*this);
  int64_t depth = shapeOf(getValue()).back();
  Dims state = getRowsOf(getQuery(), depth + 2);
  return success(succeeded(verifyShape(*this, "state", getState(), state)) &&
                 succeeded(verifyShape(
                     *this, "result", *this,
                     getUnfinished() ? state : getRowsOf(getQuery(), depth))));
}

LogicalResult AttentionGradOp::verify() {
  if (failed(verifyAttentionOperands(*this)))
    return failure();
  Dims result = getRowsOf(getQuery(), shapeOf(getValue()).back());
  return success(
      succeeded(verifyShape(*this, "cotangent", getCotangent(), result)) &&
      succeeded(verifyShape(*this, "attended", getAttended(), result)) &&
      succeeded(verifyShape(*this, "statistics", getStatistics(),
                            getRowsOf(getQuery(), 3))));
}
