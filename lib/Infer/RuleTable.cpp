//===- RuleTable.cpp - The rule of each op --------------------------------===//

#include "lib/Infer/Rule.h"

#include "llvm/ADT/TypeSwitch.h"

using namespace suffuse;
using namespace suffuse::graph;

namespace {
/// One dimension of an operand or a result, which may be absent.
struct Use {
  RuleTensor *tensor;
  int64_t dim;
  Window window = {};
};

struct RuleBuilder : Rule {
  explicit RuleBuilder(Operation *op)
      : Rule(op->getOperandTypes(), op->getResultTypes()) {}

  RuleTensor *operand(int64_t index = 0) { return &operands[index]; }
  RuleTensor *optional(MutableOperandRange range) {
    return range.empty() ? nullptr : operand(range[0].getOperandNumber());
  }
  RuleTensor *result() { return &results.front(); }

  void add(Factor factor, ArrayRef<Use> uses) {
    for (const Use &use : uses)
      if (use.tensor)
        use.tensor->dims[use.dim] = {std::ssize(factors), use.window};
    factors.push_back(factor);
  }

  /// Adds the factor that is dimension `dim` of the result.
  void addParallel(int64_t dim, SmallVector<Use> uses) {
    uses.push_back({result(), dim});
    add({result()->shape[dim]}, uses);
  }

  /// As above, for a factor that reads its operands at other positions.
  void addWindowed(int64_t dim, SmallVector<Use> uses) {
    addParallel(dim, std::move(uses));
    factors.back().isContiguous = true;
  }
};
} // namespace

//===----------------------------------------------------------------------===//
// Sources and views
//===----------------------------------------------------------------------===//

static void describe(IotaOp op, RuleBuilder &rule) {
  for (auto [dim, stride] : llvm::enumerate(op.getStrides())) {
    rule.addParallel(dim, {});
    rule.factors.back().isContiguous = stride != 0;
  }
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

/// In each group only the major part that both sides have in common can be
/// split: for [6, 10] -> [4, 15] that is 2, in blocks of 3 and of 2 rows.
static void describe(ReshapeOp op, RuleBuilder &rule) {
  for (const ReshapeGroup &group : getReshapeGroups(op)) {
    int64_t from = shapeOf(op.getInput())[group.input.front()];
    int64_t to = shapeOf(op)[group.result.front()];
    if (int64_t common = std::gcd(from, to); common > 1)
      rule.add(
          {common},
          {{rule.operand(), group.input.front(), Window::blocks(from / common)},
           {rule.result(), group.result.front(), Window::blocks(to / common)}});
  }
}

static void describe(SliceOp op, RuleBuilder &rule) {
  for (int64_t dim = 0; dim < rankOf(op); ++dim)
    rule.addWindowed(dim, {{rule.operand(), dim, op.getWindow(dim)}});
}

static void describe(ResizeOp op, RuleBuilder &rule) {
  for (int64_t dim = 0; dim < rankOf(op); ++dim)
    rule.addWindowed(dim, {{rule.operand(), dim, op.getWindow(dim)}});
}

static void describe(ReverseOp op, RuleBuilder &rule) {
  for (int64_t dim : otherDims(rankOf(op), op.getDims()))
    rule.addParallel(dim, {{rule.operand(), dim}});
}

static void describe(GatherOp op, RuleBuilder &rule) {
  int64_t first = op.getDim(), count = rankOf(op.getIndices());
  for (int64_t dim = 0; dim < rankOf(op); ++dim) {
    if (dim >= first && dim < first + count)
      rule.addParallel(dim, {{rule.operand(1), dim - first}});
    else
      rule.addParallel(dim,
                       {{rule.operand(), dim < first ? dim : dim - count + 1}});
  }
}

static void describe(ConcatOp op, RuleBuilder &rule) {
  for (int64_t dim = 0; dim < rankOf(op); ++dim) {
    SmallVector<Use> uses;
    int64_t start = 0;
    for (RuleTensor &input : rule.operands) {
      uses.push_back({&input, dim, {.offset = -start}});
      start += dim == op.getDim() ? input.shape[dim] : 0;
    }
    rule.addParallel(dim, uses);
  }
}

//===----------------------------------------------------------------------===//
// Reductions and norms
//===----------------------------------------------------------------------===//

static void describe(ReduceOp op, RuleBuilder &rule) {
  // The means of uneven shards do not combine.
  if (op.getKind() != Reduction::Mean)
    for (int64_t dim : op.getDims())
      rule.add({shapeOf(op.getInput())[dim], Factor::Reduced},
               {{rule.operand(), dim}});
  Dims kept = otherDims(rankOf(op.getInput()), op.getDims());
  if (op.getKind() == Reduction::Moments)
    kept.pop_back();
  for (auto [dim, source] : llvm::enumerate(kept))
    rule.addParallel(dim, {{rule.operand(), source}});
  rule.reduction = op.getKind();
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
  rule.work = static_cast<double>(countOf(op)) * lhs->shape[last];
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
    rule.addWindowed(dim, {{input, dim, op.getWindow(dim)}});
  rule.work = static_cast<double>(countOf(op)) *
              product(shapeOf(op.getFilter()).drop_front());
}

/// Every query needs all keys.
static void describe(AttentionOp op, RuleBuilder &rule) {
  RuleTensor *query = rule.operand(0), *key = rule.operand(1),
             *value = rule.operand(2);
  auto mask = [&](int64_t dim) {
    RuleTensor *tensor = rule.optional(op.getMaskMutable());
    return tensor && tensor->shape[dim] == query->shape[dim] ? tensor : nullptr;
  };
  rule.addParallel(0, {{query, 0}, {key, 0}, {value, 0}, {mask(0), 0}});
  Window sharing = Window::blocks(query->shape[1] / key->shape[1]);
  rule.add({key->shape[1]}, {{key, 1},
                             {value, 1},
                             {query, 1, sharing},
                             {mask(1), 1, sharing},
                             {rule.result(), 1, sharing}});
  rule.addParallel(
      2, {{query, 2}, {mask(2), 2}, {rule.optional(op.getUptoMutable()), 0}});
  rule.work =
      static_cast<double>(countOf(op.getQuery()) + countOf(op)) * key->shape[2];
}

std::optional<Rule> suffuse::getRule(Operation *op) {
  if (isElementwise(op) || isSplat(op) || isa<WeightOp>(op))
    return Rule::elementwise(op->getOperandTypes(), op->getResultTypes());
  return TypeSwitch<Operation *, std::optional<Rule>>(op)
      .Case<IotaOp, BroadcastOp, TransposeOp, ReshapeOp, SliceOp, ResizeOp,
            ReverseOp, GatherOp, AttentionOp, ConcatOp, ReduceOp, NormOp,
            MomentsOp, MatmulOp, ConvOp>([](auto concrete) -> Rule {
        RuleBuilder rule(concrete);
        describe(concrete, rule);
        return rule;
      })
      .Default(std::nullopt);
}
