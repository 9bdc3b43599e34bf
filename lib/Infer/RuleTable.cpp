//===- RuleTable.cpp - The rule of each op --------------------------------===//

#include "lib/Infer/RuleBuilder.h"
#include "lib/OpInterfaces.h"

#include "mlir/IR/Matchers.h"

using namespace suffuse;
using namespace suffuse::graph;

using Use = RuleBuilder::Use;

// Sources and views

static void
describe(OneOf<WeightOp, CheckOp, dist::StageOp, grad::CheckpointOp> auto,
         RuleBuilder &rule) {
  rule.bindAlike();
}

static void describe(OneOf<SeedOp, FirstRowsOp, PreviewOp> auto,
                     RuleBuilder &rule) {
  rule.isReplicated = true;
}

static void describe(arith::ConstantOp op, RuleBuilder &rule) {
  if (isSplat(op))
    rule.bindAlike();
  else
    rule.isReplicated = true;
}
//===----------------------------------------------------------------------===//

static void describe(IotaOp op, RuleBuilder &rule) {
  for (int64_t dim = 0; dim < rankOf(op); ++dim)
    rule.addParallel(dim, {});
}

static void describe(BroadcastOp op, RuleBuilder &rule) {
  for (int64_t dim = 0; dim < rankOf(op); ++dim) {
    int64_t source = llvm::find(op.getDims(), dim) - op.getDims().begin();
    bool isKept = source < rankOf(op.getInput()) &&
                  shapeOf(op.getInput())[source] == shapeOf(op)[dim];
    rule.addParallel(dim, {{isKept ? rule.operand() : nullptr, source}});
  }
}

static void describe(TransposeOp op, RuleBuilder &rule) {
  for (auto [dim, source] : llvm::enumerate(op.getDims()))
    rule.addParallel(dim, {{rule.operand(), source}});
}

namespace {
/// Takes factors off the dimensions of one side of a reshape, major first.
class FactorCursor {
public:
  FactorCursor(RuleTensor *tensor, ArrayRef<int64_t> dims)
      : tensor(tensor), dims(dims), rest(tensor->shape[dims.front()]) {}

  int64_t getRest() const { return rest; }

  Use take(int64_t factor) {
    int64_t dim = dims.front();
    Binding binding{Window::blocks(rest / factor),
                    rest == tensor->shape[dim] ? 0 : rest};
    rest /= factor;
    if (rest == 1 && dims.size() > 1) {
      dims = dims.drop_front();
      rest = tensor->shape[dims.front()];
    }
    return {tensor, dim, binding};
  }

private:
  RuleTensor *tensor;
  ArrayRef<int64_t> dims;
  int64_t rest;
};
} // namespace

/// The factors are the parts that both sides have in common. [6, 10] -> [60]
/// has 6 and 10, and a split of the 10 gives each rank six segments of the 60.
/// [6, 10] -> [4, 15] has only 2, in blocks of 3 and of 2 rows.
static void describe(ReshapeOp op, RuleBuilder &rule) {
  for (const ReshapeGroup &group : getReshapeGroups(op)) {
    FactorCursor from(rule.operand(), group.input);
    FactorCursor to(rule.result(), group.result);
    for (int64_t common; (common = std::gcd(from.getRest(), to.getRest())) > 1;)
      rule.add({common}, {from.take(common), to.take(common)});
  }
}

static void describe(SliceOp op, RuleBuilder &rule) {
  for (int64_t dim = 0; dim < rankOf(op); ++dim)
    rule.addWindowed(dim, op.getWindow(dim));
}

static void describe(ResizeOp op, RuleBuilder &rule) {
  for (int64_t dim = 0; dim < rankOf(op); ++dim)
    rule.addWindowed(dim, op.getWindow(dim));
}

static void describe(ReverseOp op, RuleBuilder &rule) {
  for (int64_t dim = 0; dim < rankOf(op); ++dim) {
    Binding binding{.isMirrored = llvm::is_contained(op.getDims(), dim)};
    rule.addParallel(dim, {{rule.operand(), dim, binding}});
  }
}

/// A rule must not change when reshards come and constraints go.
static Value getBeforeMoves(Value value) {
  for (OpResult result; (result = dyn_cast<OpResult>(value));) {
    Operation *op = result.getOwner();
    if (!dist::isMove(op) && !isa<dist::ConstrainOp>(op))
      break;
    value = op->getOperand(result.getResultNumber());
  }
  return value;
}

/// What each row of the indices reads, if that is known and inside the input.
static std::optional<Binding> findReach(GatherOp op) {
  Value indices = getBeforeMoves(op.getIndices());
  if (rankOf(indices) == 0)
    return std::nullopt;
  int64_t rows = shapeOf(indices)[0];
  Binding binding;
  DenseIntElementsAttr constant;
  if (auto iota = indices.getDefiningOp<IotaOp>()) {
    if (llvm::any_of(iota.getStrides(), [](int64_t stride) {
          return stride < 0 || !llvm::isInt<20>(stride);
        }))
      return std::nullopt;
    binding.window.numerator = iota.getStrides()[0];
    if (binding.window.numerator == 0)
      return std::nullopt;
    for (int64_t dim = 1; dim < rankOf(indices); ++dim)
      binding.window.span +=
          iota.getStrides()[dim] * (shapeOf(indices)[dim] - 1);
  } else if (matchPattern(indices, m_Constant(&constant)) &&
             !constant.isSplat()) {
    // Each row's bounds take in later rows' lows and earlier rows' highs.
    std::vector<Interval> &table = binding.table;
    table.assign(rows, {std::numeric_limits<int64_t>::max(), 0});
    for (auto [place, value] : llvm::enumerate(constant)) {
      Interval &row = table[place / (countOf(indices) / rows)];
      int64_t index = std::min(value.getSExtValue(), countOf(op.getInput()));
      row = {std::min(row.begin, index), std::max(row.end, index + 1)};
    }
    for (int64_t i = 1, j = rows - 2; i < rows; ++i, --j) {
      table[i].end = std::max(table[i].end, table[i - 1].end);
      table[j].begin = std::min(table[j].begin, table[j + 1].begin);
    }
  } else {
    return std::nullopt;
  }
  if (binding.getReach(0).begin < 0 ||
      binding.getReach(rows - 1).end > shapeOf(op.getInput())[op.getDim()])
    return std::nullopt;
  return binding;
}

/// Known indices, as a resize has, need only a halo. Others need all the input.
static void describe(GatherOp op, RuleBuilder &rule) {
  int64_t first = op.getDim(), count = rankOf(op.getIndices());
  if (op.getAlong()) {
    for (int64_t dim = 0; dim < count; ++dim)
      rule.addParallel(dim, {{dim == first ? nullptr : rule.operand(), dim},
                             {rule.operand(1), dim}});
    return;
  }
  std::optional<Binding> reach = findReach(op);
  for (int64_t dim = 0; dim < rankOf(op); ++dim) {
    if (dim == first && reach) {
      rule.addParallel(dim,
                       {{rule.operand(1), 0}, {rule.operand(), dim, *reach}});
      rule.factors.back().isContiguous = true;
    } else if (dim >= first && dim < first + count) {
      rule.addParallel(dim, {{rule.operand(1), dim - first}});
    } else {
      rule.addParallel(dim,
                       {{rule.operand(), dim < first ? dim : dim - count + 1}});
    }
  }
}

/// A rank that has some of the destinations looks at all updates for them.
static void describe(ScatterOp op, RuleBuilder &rule) {
  RuleTensor *indices = op.hasIndexForEach() ? rule.operand(1) : nullptr;
  for (int64_t dim = 0; dim < rankOf(op); ++dim) {
    if (dim == op.getDim()) {
      rule.addParallel(dim, {{rule.operand(), dim}});
      rule.factors.back().isContiguous = true;
    } else {
      rule.addParallel(
          dim, {{rule.operand(), dim}, {indices, dim}, {rule.operand(2), dim}});
    }
  }
}

static void describe(ConcatOp op, RuleBuilder &rule) {
  for (int64_t dim = 0; dim < rankOf(op); ++dim) {
    SmallVector<Use> uses;
    int64_t start = 0;
    for (RuleTensor &input : llvm::drop_end(rule.tensors)) {
      uses.push_back({&input, dim, Window{.offset = -start}});
      start += dim == op.getDim() ? input.shape[dim] : 0;
    }
    rule.addParallel(dim, uses);
  }
}

/// Runs stay whole. `wholes` are the tensors that have all their rows.
template <typename OpTy>
static void describeRuns(OpTy op, RuleBuilder &rule, RuleTensor *piece,
                         ArrayRef<RuleTensor *> wholes) {
  int64_t runs = countRuns(op.getWhole(), op.getRun());
  for (auto [dim, extent] : llvm::enumerate(piece->shape)) {
    auto use = [&](RuleTensor *tensor, int64_t rows) {
      return Use(tensor, dim, Window::blocks(dim == 0 ? rows : 1));
    };
    SmallVector<Use> uses = {use(piece, extent / runs)};
    for (RuleTensor *whole : wholes)
      uses.push_back(use(whole, op.getRun()));
    rule.add({dim == 0 ? runs : extent}, uses);
  }
  rule.work = countOf(op.getPiece());
}

static void describe(TakeRowsOp op, RuleBuilder &rule) {
  describeRuns(op, rule, rule.result(), rule.operand());
}

static void describe(PutRowsOp op, RuleBuilder &rule) {
  describeRuns(op, rule, rule.operand(1), {rule.operand(), rule.result()});
}

//===----------------------------------------------------------------------===//
// Reductions and norms
//===----------------------------------------------------------------------===//

static void describeReduction(RuleBuilder &rule, Reduction kind,
                              ArrayRef<int64_t> dims, ArrayRef<int64_t> kept) {
  // The means of uneven shards do not combine.
  if (kind != Reduction::Mean)
    for (int64_t dim : dims)
      rule.add({rule.operand()->shape[dim], Factor::Reduced},
               {{rule.operand(), dim}});
  for (auto [dim, source] : llvm::enumerate(kept))
    rule.addParallel(dim, {{rule.operand(), source}});
  rule.reduction = kind;
}

static void describe(ReduceOp op, RuleBuilder &rule) {
  int64_t rank = rankOf(op.getInput()) - mergesLists(op.getKind());
  describeReduction(rule, op.getKind(), op.getDims(),
                    otherDims(rank, op.getDims()));
}

static void describe(DigitSumsOp op, RuleBuilder &rule) {
  describeReduction(rule, Reduction::Digits, op.getDims(),
                    otherDims(rankOf(op.getInput()), op.getDims()));
}

static void describe(FromDigitsOp op, RuleBuilder &rule) {
  for (int64_t dim = 0; dim < rankOf(op); ++dim)
    rule.addParallel(dim, {{rule.operand(), dim}});
}

namespace {
/// The tensors of a norm, of which only the input is always there.
struct NormTensors {
  RuleTensor *input, *output, *moments, *weight, *bias;
};
} // namespace

/// Groups stay whole: a split of the channels is a split of the groups.
static void describeNorm(RuleBuilder &rule, NormKind kind, int64_t count,
                         Factor::Kind normalised, NormTensors tensors) {
  auto [input, output, moments, weight, bias] = tensors;
  int64_t rank = std::ssize(input->shape);
  int64_t firstNormalised = kind == NormKind::Group ? 2 : rank - count;
  for (int64_t dim = 0; dim < rank; ++dim) {
    int64_t extent = input->shape[dim];
    if (kind == NormKind::Group && dim == 1) {
      Window group = Window::blocks(extent / count);
      rule.add({count}, {{input, 1, group},
                         {output, 1, group},
                         {weight, 0, group},
                         {bias, 0, group},
                         {moments, 1}});
    } else if (dim < firstNormalised) {
      rule.add({extent}, {{input, dim}, {output, dim}, {moments, dim}});
    } else if (kind == NormKind::Group) {
      rule.add({extent, normalised}, {{input, dim}, {output, dim}});
    } else {
      rule.add({extent, normalised}, {{input, dim},
                                      {output, dim},
                                      {weight, dim - firstNormalised},
                                      {bias, dim - firstNormalised}});
    }
  }
}

static void describe(NormOp op, RuleBuilder &rule) {
  describeNorm(rule, op.getKind(), op.getCount(),
               op.getMoments() ? Factor::Parallel : Factor::Normalised,
               {rule.operand(), rule.result(),
                rule.optional(op.getMomentsMutable()),
                rule.optional(op.getWeightMutable()),
                rule.optional(op.getBiasMutable())});
  rule.isStrictNorm = op.getKind() != NormKind::Group;
}

static void describe(MomentsOp op, RuleBuilder &rule) {
  describeNorm(rule, op.getKind(), op.getCount(), Factor::Reduced,
               {.input = rule.operand(), .moments = rule.result()});
  rule.reduction = Reduction::Moments;
}

//===----------------------------------------------------------------------===//
// Products
//===----------------------------------------------------------------------===//

static void describe(MatmulOp op, RuleBuilder &rule) {
  RuleTensor *lhs = rule.operand(0), *rhs = rule.operand(1);
  int64_t last = rankOf(op) - 1, rhsLast = rankOf(op.getRhs()) - 1;
  for (int64_t dim = 0; dim < last; ++dim)
    rule.addParallel(dim,
                     {{lhs, dim}, {dim < rhsLast - 1 ? rhs : nullptr, dim}});
  rule.addParallel(last, {{rhs, rhsLast}});
  rule.add({lhs->shape[last], Factor::Reduced},
           {{lhs, last}, {rhs, rhsLast - 1}});
  rule.setProduct(static_cast<double>(countOf(op)) * lhs->shape[last]);
}

static void describe(ConvOp op, RuleBuilder &rule) {
  RuleTensor *input = rule.operand(0), *filter = rule.operand(1);
  RuleTensor *bias = rule.optional(op.getBiasMutable());
  rule.addParallel(0, {{input, 0}});
  if (op.getGroups() == 1) {
    rule.addParallel(1, {{filter, 0}, {bias, 0}});
    rule.add({input->shape[1], Factor::Reduced}, {{input, 1}, {filter, 1}});
  } else {
    Window outputs = Window::blocks(filter->shape[0] / op.getGroups());
    rule.add({op.getGroups()}, {{input, 1, Window::blocks(filter->shape[1])},
                                {filter, 0, outputs},
                                {bias, 0, outputs},
                                {rule.result(), 1, outputs}});
  }
  for (int64_t dim = 2; dim < rankOf(op); ++dim)
    rule.addWindowed(dim, op.getWindow(dim));
  rule.setProduct(static_cast<double>(countOf(op)) *
                  product(shapeOf(op.getFilter()).drop_front()));
}

/// The same factors, of which the batch and the pixels are now summed over.
static void describe(ConvFilterGradOp op, RuleBuilder &rule) {
  RuleTensor *cotangent = rule.operand(0), *input = rule.operand(1);
  rule.add({input->shape[0], Factor::Reduced}, {{cotangent, 0}, {input, 0}});
  if (op.getGroups() == 1) {
    rule.addParallel(0, {{cotangent, 1}});
    rule.addParallel(1, {{input, 1}});
  } else {
    Window outputs = Window::blocks(shapeOf(op)[0] / op.getGroups());
    rule.add({op.getGroups()}, {{input, 1, Window::blocks(shapeOf(op)[1])},
                                {cotangent, 1, outputs},
                                {rule.result(), 0, outputs}});
  }
  for (int64_t dim = 2; dim < rankOf(op); ++dim)
    rule.add({cotangent->shape[dim], Factor::Reduced, /*isContiguous=*/true},
             {{cotangent, dim}, {input, dim, op.getWindow(dim)}});
  rule.setProduct(static_cast<double>(countOf(op.getCotangent())) *
                  product(shapeOf(op).drop_front()));
}

/// Every query needs all keys. So a split sequence calls for one of three: keys
/// that are not split (gathered), heads that are (exchanged), or a ring.
static void describeAttention(auto op, RuleBuilder &rule, Factor::Kind queries,
                              ArrayRef<RuleTensor *> ofQueries,
                              ArrayRef<RuleTensor *> ofKeys) {
  RuleTensor *query = ofQueries.front(), *key = ofKeys.front();
  auto along = [&](int64_t dim, Window sharing = {}) {
    RuleTensor *mask = rule.optional(op.getMaskMutable());
    bool hasMask = mask && mask->shape[dim] == query->shape[dim];
    SmallVector<Use> uses = {{hasMask ? mask : nullptr, dim, sharing}};
    for (RuleTensor *tensor : ofQueries)
      uses.push_back({tensor, dim, sharing});
    return uses;
  };
  auto withKeys = [&](int64_t dim, SmallVector<Use> uses) {
    for (RuleTensor *tensor : ofKeys)
      uses.push_back({tensor, dim});
    return uses;
  };
  rule.add({query->shape[0]}, withKeys(0, along(0)));
  Window sharing = Window::blocks(query->shape[1] / key->shape[1]);
  rule.add({key->shape[1]}, withKeys(1, along(1, sharing)));
  SmallVector<Use> rows = along(2);
  rows.push_back({rule.optional(op.getUptoMutable()), 0});
  rule.add({query->shape[2], queries}, rows);
  rule.add({key->shape[2], Factor::Circulated}, withKeys(2, {}));
}

static double countScores(auto op) {
  return static_cast<double>(product(shapeOf(op.getQuery()).drop_back())) *
         shapeOf(op.getKey())[2];
}

static void describe(AttentionOp op, RuleBuilder &rule) {
  describeAttention(op, rule, Factor::Parallel,
                    {rule.operand(0), rule.result()},
                    {rule.operand(1), rule.operand(2)});
  rule.setProduct(countScores(op) *
                  (shapeOf(op.getKey())[3] + shapeOf(op.getValue())[3]));
}

/// A ring brings the keys' gradients home, and so leaves them complete.
static void describe(AttentionGradOp op, RuleBuilder &rule) {
  describeAttention(
      op, rule, Factor::Reduced,
      {rule.operand(0), rule.operand(3), rule.operand(4),
       rule.optional(op.getAttendedMutable()), rule.result(0)},
      {rule.operand(1), rule.operand(2), rule.result(1), rule.result(2)});
  rule.setProduct(countScores(op) * (3 * shapeOf(op.getKey())[3] +
                                     2 * shapeOf(op.getValue())[3]));
}

namespace {
template <typename OpTy>
struct RuleModel
    : ShardingRuleOpInterface::ExternalModel<RuleModel<OpTy>, OpTy> {
  void describeRule(Operation *op, RuleBuilder &rule) const {
    describe(cast<OpTy>(op), rule);
  }
};

struct ElementwiseRuleModel
    : ShardingRuleOpInterface::FallbackModel<ElementwiseRuleModel> {
  void describeRule(Operation *op, RuleBuilder &rule) const {
    rule.bindAlike();
    // The terms of a narrow sum stay wide until they are combined.
    rule.addsTerms =
        isa<arith::AddFOp, arith::SubFOp, arith::AddIOp, arith::SubIOp>(op) &&
        !isNarrowFloat(elementOf(op->getResult(0)));
  }
};
} // namespace

void suffuse::attachShardingRules(MLIRContext &context) {
  attachToGraphOps<RuleModel>(context);
  attachTo<RuleModel, arith::ConstantOp, dist::StageOp, grad::CheckpointOp>(
      context);
  attachToElementwiseOps<ElementwiseRuleModel>(context);
}

std::optional<Rule> suffuse::getRule(Operation *op) {
  auto described = dyn_cast<ShardingRuleOpInterface>(op);
  if (!described)
    return std::nullopt;
  RuleBuilder rule(op);
  described.describeRule(rule);
  if (rule.isReplicated)
    return std::nullopt;
  return Rule(std::move(static_cast<Rule &>(rule)));
}
