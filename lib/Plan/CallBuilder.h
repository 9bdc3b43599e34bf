//===- CallBuilder.h - What an op writes its library call with ------------===//

#ifndef SUFFUSE_LIB_PLAN_CALLBUILDER_H
#define SUFFUSE_LIB_PLAN_CALLBUILDER_H

#include "lib/Plan/MemoryPlan.h"

namespace suffuse {

class CallBuilder {
public:
  /// A tensor as the library sees it. `shape` and `strides` may describe its
  /// memory otherwise than its own do.
  struct Operand {
    Operand(Value tensor)
        : Operand(tensor, shapeOf(tensor), plan::getStrides(tensor)) {}
    Operand(Value tensor, ArrayRef<int64_t> shape, ArrayRef<int64_t> strides)
        : tensor(tensor), shape(shape), strides(strides) {}

    Value tensor;
    Dims shape, strides;
  };
  using Parameter = std::pair<StringRef, Dims>;

  CallBuilder(OpBuilder &builder, Operation *op, const MemoryPlan &memory,
              SymbolTable &symbols)
      : builder(builder), op(op), memory(memory), symbols(symbols) {}

  /// Bundle.fbs says what each kind takes.
  void call(StringRef kind, ArrayRef<Operand> inputs, ArrayRef<Operand> outputs,
            ArrayRef<Parameter> parameters = {},
            FlatSymbolRefAttr fallback = {});

private:
  SmallVector<Value> getBuffers(ArrayRef<Operand> operands);
  bool isPrepared(Value input) const;

  OpBuilder &builder;
  Operation *op;
  const MemoryPlan &memory;
  SymbolTable &symbols;
};

} // namespace suffuse

#endif // SUFFUSE_LIB_PLAN_CALLBUILDER_H
