//===- TableRows.h - How a table's rows follow a call's steps -------------===//

#ifndef SUFFUSE_DIALECTS_GRAPH_TABLEROWS_H
#define SUFFUSE_DIALECTS_GRAPH_TABLEROWS_H

#include "dialects/Common.h"

namespace suffuse::graph {

/// A resizable `graph.table` or `plan.table` has `perStep` * n + `extra` rows
/// in a call that asks for n steps.
struct TableRows {
  static TableRows of(Operation *table) {
    auto pair = table->getAttrOfType<DenseI64ArrayAttr>(attrName);
    return pair && pair.size() == 2 ? TableRows{pair[0], pair[1]} : TableRows();
  }

  void attachTo(Operation *table) const {
    if (perStep != 1 || extra != 0)
      table->setAttr(attrName, DenseI64ArrayAttr::get(table->getContext(),
                                                      {perStep, extra}));
  }

  static constexpr StringLiteral attrName = "rows_of_steps";
  int64_t perStep = 1, extra = 0;
};

} // namespace suffuse::graph

#endif // SUFFUSE_DIALECTS_GRAPH_TABLEROWS_H
