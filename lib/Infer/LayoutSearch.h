//===- LayoutSearch.h - Chooses how each op is split ----------------------===//
//
//  1. Order the nodes, with side branches after their users (Network.h).
//  2. Visit the ops forwards and backwards. Each node proposes options that
//  suit its
//     neighbours', keeps the most promising, and tells each neighbour what its
//     own side would cost in each layout.
//  3. Search for the cheapest whole plan among those options, guided by those
//     estimates (BeamSearch.cpp).
//
// Following the data from op to op would be greedy. In `matmul(x, w)` with x
// split along k it keeps the split, since the all-reduce only shows at the next
// op. Nor would it ever even out uneven shards, which costs now and pays in
// each of the next 40 layers. The estimates carry such news to where the choice
// is made.
//
// A tie goes to the option that was proposed first. The engine knows no op: it
// reads rules.
//
//===----------------------------------------------------------------------===//

#ifndef SUFFUSE_LIB_INFER_LAYOUTSEARCH_H
#define SUFFUSE_LIB_INFER_LAYOUTSEARCH_H

#include "lib/Infer/Network.h"

namespace suffuse {

/// Fills in the types of all nodes, and gives the cost of that plan.
double searchLayouts(MutableArrayRef<Node> nodes, CostModel &model);

/// The last step of that.
double searchPlan(Network &network);

} // namespace suffuse

#endif // SUFFUSE_LIB_INFER_LAYOUTSEARCH_H
