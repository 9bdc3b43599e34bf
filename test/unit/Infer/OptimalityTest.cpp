//===- OptimalityTest.cpp - The search's plan against all even plans ------===//

#include "dialects/Grad/Grad.h"
#include "lib/Infer/LayoutSearch.h"
#include "lib/OpInterfaces.h"
#include "test/unit/Infer/RandomProgram.h"

#include "mlir/Parser/Parser.h"

#include <gtest/gtest.h>

using namespace suffuse;

/// Every way to put each of `axes` on a factor, in any order, on the terms of a
/// sum, or nowhere.
static void listChoices(const Rule &rule, const Mesh &mesh,
                        ArrayRef<int64_t> axes, const Choice &choice,
                        SmallVectorImpl<Choice> &choices) {
  if (axes.empty()) {
    choices.push_back(choice);
    return;
  }
  listChoices(rule, mesh, axes.drop_front(), choice, choices);
  if (rule.addsTerms) {
    Choice next = choice;
    next.partialAxes.push_back(axes.front());
    listChoices(rule, mesh, axes.drop_front(), next, choices);
  }
  for (auto [index, factor] : llvm::enumerate(rule.factors)) {
    for (size_t at = 0; at <= choice.factors[index].axes.size(); ++at) {
      Choice next = choice;
      Axes all = choice.factors[index].axes;
      all.insert(std::next(all.begin(), static_cast<int64_t>(at)),
                 axes.front());
      next.factors[index] = splitEvenly(mesh, all, factor.extent);
      listChoices(rule, mesh, axes.drop_front(), next, choices);
    }
  }
}

namespace {
/// Prices whole plans, one node after another. Of two beginnings that leave the
/// same to the rest, only the cheaper goes on.
class Enumeration {
public:
  Enumeration(MutableArrayRef<Node> nodes, CostModel &model)
      : network(nodes, model), model(model), vertices(network.order) {
    // The nodes are in program order, so each value is given before its uses.
    std::ranges::sort(vertices, {}, &Vertex::node);
  }

  /// The least cost of any even plan, or `bound` if none is cheaper.
  double findLeast(double bound) {
    Plans plans = {{Flows(), 0}};
    for (Vertex *vertex : vertices) {
      for (Value result : vertex->node->results)
        usesLeft[result] = result.getNumUses();
      for (OpOperand *operand : vertex->node->operands)
        --usesLeft[operand->get()];
      Plans next;
      for (const Option *option : listOptions(*vertex))
        for (const auto &[flows, cost] : plans)
          extend(flows, cost, *vertex, *option, bound, next);
      plans = std::move(next);
    }
    return plans.empty() ? bound : plans.begin()->second;
  }

private:
  /// A value's type, and then the others that its uses want.
  using Flow = std::vector<const void *>;
  /// By value, for those with uses to come.
  using Flows = std::map<const void *, Flow>;
  using Plans = std::map<Flows, double>;

  Options listOptions(const Vertex &vertex) const {
    if (!vertex.family)
      return vertex.options;
    const Rule &rule = vertex.node->rule;
    SmallVector<Choice> choices;
    listChoices(rule, model.mesh, model.getUsableAxes(), rule.getReplicated(),
                choices);
    Options options;
    for (const Choice &choice : choices)
      if (const Option *option = vertex.family->get(choice))
        options.push_back(option);
    return options;
  }

  void extend(Flows flows, double cost, const Vertex &vertex,
              const Option &option, double bound, Plans &plans) {
    cost += vertex.getOwnCost(option, model);
    for (auto [tensor, type] : llvm::enumerate(option.types)) {
      Flow &flow = flows[vertex.node->getValue(tensor).getAsOpaquePointer()];
      if (!llvm::is_contained(flow, type.getAsOpaquePointer()))
        flow.push_back(type.getAsOpaquePointer());
    }
    std::erase_if(flows, [&](const auto &entry) {
      if (usesLeft.at(Value::getFromOpaquePointer(entry.first)) > 0)
        return false;
      cost += getReshardCost(entry.second);
      return true;
    });
    if (cost >= bound)
      return;
    double &least = plans.try_emplace(std::move(flows), cost).first->second;
    least = std::min(least, cost);
  }

  double getReshardCost(const Flow &flow) {
    auto [entry, isNew] = reshardCosts.try_emplace(flow);
    if (!isNew)
      return entry->second;
    SmallVector<Need> needs;
    for (const void *type : llvm::drop_begin(flow))
      needs.push_back({Type::getFromOpaquePointer(type)});
    return entry->second =
               model.getReshardCost(Type::getFromOpaquePointer(flow[0]), needs);
  }

  Network network;
  CostModel &model;
  SmallVector<Vertex *> vertices;
  DenseMap<Value, int64_t> usesLeft;
  std::map<Flow, double> reshardCosts;
};
} // namespace

TEST(LayoutSearch, CostsAtMostATenthMoreThanTheBestEvenPlan) {
  MLIRContext context(MLIRContext::Threading::DISABLED);
  context
      .loadDialect<arith::ArithDialect, func::FuncDialect, dist::DistDialect,
                   grad::GradDialect, graph::GraphDialect, math::MathDialect>();
  attachShardingRules(context);
  double worst = 0;
  for (unsigned seed = 0; seed < 300; ++seed) {
    std::string text = writeRandomProgram(seed);
    SCOPED_TRACE(text);
    OwningOpRef<ModuleOp> module = parseSourceString<ModuleOp>(text, &context);
    ASSERT_TRUE(module);
    dist::MeshInfo mesh = dist::MeshInfo::of(*module);
    std::vector<Node> nodes =
        findNodes(*module->getOps<func::FuncOp>().begin(), mesh);
    CostModel model(mesh, {}, nodes);
    double cost = searchLayouts(nodes, model);
    double ratio = cost / Enumeration(nodes, model).findLeast(cost);
    EXPECT_LE(ratio, 1.1) << "seed " << seed;
    worst = std::max(worst, ratio);
  }
  std::cout << "The worst ratio is " << worst << ".\n";
}
