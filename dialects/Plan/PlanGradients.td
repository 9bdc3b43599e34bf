//===- PlanGradients.td - The products of a backward pass -----------------===//
//
// A part of Plan.td.
//
//===----------------------------------------------------------------------===//

#ifndef SUFFUSE_PLAN_GRADIENTS_TD
#define SUFFUSE_PLAN_GRADIENTS_TD

def Plan_AttendGradOp : Plan_Op<"attend_grad", [Pure, AttrSizedOperandSegments]> {
  let summary = "A `graph.attention_grad` as a kernel or a library takes it";
  let description = [{
    The keys may be cut into parts, so that there are more tasks. The batch of
    `query_grad` is then repeated, with one term for each part.

    With `attended` and the `log_sum_exp` of each query's scores it becomes a
    library call. Fusion then gives it the `fallback` kernel.
  }];
  defvar Operand = StaticShapeTensorOf<[F32, BF16, F16]>;
  let arguments = (ins Operand:$query, Operand:$key, Operand:$value,
    Operand:$cotangent, StaticShapeTensorOf<[F32]>:$statistics,
    Optional<Operand>:$mask, Optional<StaticShapeTensorOf<[I64]>>:$upto,
    Optional<Operand>:$attended, Optional<StaticShapeTensorOf<[F32]>>:$log_sum_exp,
    UnitAttr:$causal, F64Attr:$scale, OptionalAttr<FlatSymbolRefAttr>:$fallback);
  let results = (outs Operand:$query_grad, Operand:$key_grad, Operand:$value_grad);
  let assemblyFormat = [{
    $query `,` $key `,` $value `by` $cotangent `with` $statistics (`mask` $mask^)?
    (`upto` $upto^)? (`library` $attended^ `,` $log_sum_exp)? (`causal` $causal^)?
    `scale` $scale (`else` $fallback^)? attr-dict `:`
    functional-type(operands, results)
  }];
}

def Plan_AttentionGradOp : Plan_Op<"attention_grad", IsKernel> {
  let summary = "The kernel of a `plan.attend_grad`";
  let description = [{
    `buffers` has the shapes and the strides of that op's operands and results.
  }];
  let arguments = (ins SymbolNameAttr:$sym_name, TypeArrayAttr:$buffers,
    UnitAttr:$mask, UnitAttr:$upto, UnitAttr:$causal, F64Attr:$scale,
    OptionalAttr<I64Attr>:$tasks, OptionalAttr<I64Attr>:$threads);
  let assemblyFormat = [{
    $sym_name $buffers (`mask` $mask^)? (`upto` $upto^)? (`causal` $causal^)?
    `scale` $scale (`tasks` $tasks^)? (`threads` $threads^)? attr-dict
  }];
  let extraClassDeclaration = [{
    MemRefType getBuffer(size_t index) {
      return cast<MemRefType>(cast<TypeAttr>(getBuffers()[index]).getValue());
    }
  }];
}

def Plan_FilterGradOp : Plan_Op<"filter_grad", IsKernel> {
  let summary = "A CPU's kernel for the gradient of a filter or of a weight";
  let description = [{
    It takes the cotangent and the input, each with the five extents of a
    `plan.product`. It writes `[parts, outputs, window..., inputs of a group]`,
    in which each part sums over its share of the pixels. A task has `block`
    outputs and `chunk` inputs, and goes through `tile` rows and columns at a time.
  }];
  let arguments = (ins SymbolNameAttr:$sym_name, DenseI64ArrayAttr:$extents,
    DenseI64ArrayAttr:$input_extents, DenseI64ArrayAttr:$window,
    DenseI64ArrayAttr:$strides, DenseI64ArrayAttr:$dilations,
    DenseI64ArrayAttr:$pad_low, I64Attr:$groups, I64Attr:$parts, I64Attr:$block,
    I64Attr:$chunk, DenseI64ArrayAttr:$tile, UnitAttr:$matmul,
    OptionalAttr<I64Attr>:$tasks, OptionalAttr<I64Attr>:$threads);
  let assemblyFormat = "$sym_name attr-dict";
}

#endif // SUFFUSE_PLAN_GRADIENTS_TD
