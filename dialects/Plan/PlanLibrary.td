//===- PlanLibrary.td - Products as a GPU's libraries take them -----------===//
//
// A part of Plan.td.
//
//===----------------------------------------------------------------------===//

#ifndef SUFFUSE_PLAN_LIBRARY_TD
#define SUFFUSE_PLAN_LIBRARY_TD

def Plan_LinearOp : Plan_Op<"linear", [Pure]> {
  let summary = "A `graph.matmul` whose library call has an epilogue";
  let description = [{
    It adds `bias` to each row, then applies GELU's approximation by tanh, and
    only then rounds.
  }];
  let arguments = (ins Suffuse_Tensor:$lhs, Suffuse_Tensor:$rhs,
                       Optional<Suffuse_Tensor>:$bias, UnitAttr:$gelu);
  let results = (outs Suffuse_Tensor:$result);
  let assemblyFormat =
    "operands (`gelu` $gelu^)? attr-dict `:` functional-type(operands, results)";
}

def Plan_LinearGroupOp : Plan_Op<"linear_group",
    [Pure, AttrSizedOperandSegments]> {
  let summary = "Several `plan.linear` of one `lhs`, in one library call";
  let description = [{
    Constraints: there is an `rhs` for each result, and a bias for each or for
    none.
  }];
  let arguments = (ins Suffuse_Tensor:$lhs, Variadic<Suffuse_Tensor>:$rhs,
                       Variadic<Suffuse_Tensor>:$biases);
  let results = (outs Variadic<Suffuse_Tensor>:$results);
  let assemblyFormat = [{
    $lhs `[` $rhs `]` (`plus` `[` $biases^ `]`)? attr-dict `:`
    functional-type(operands, results)
  }];
  let hasVerifier = 1;
}

def Plan_AttendOp : Plan_Op<"attend", [Pure, AttrSizedOperandSegments]> {
  let summary = "A `graph.attention` on a GPU's tensor cores";
  let description = [{
    If it is `causal`, query i sees the keys up to i. `log_sum_exp` is that of
    each query's scores, by which results over several blocks of keys are merged.

    With `library` it becomes a library call, and both results are unspecified for
    a query that sees no key. Fusion then gives it the `fallback` kernel.
  }];
  defvar Operand = StaticShapeTensorOf<[BF16, F16]>;
  let arguments = (ins Operand:$query, Operand:$key, Operand:$value,
    Optional<Operand>:$mask, Optional<StaticShapeTensorOf<[I64]>>:$upto,
    UnitAttr:$causal, F64Attr:$scale, UnitAttr:$library,
    OptionalAttr<FlatSymbolRefAttr>:$fallback);
  let results = (outs Operand:$result,
                      Optional<StaticShapeTensorOf<[F32]>>:$log_sum_exp);
  let assemblyFormat = [{
    (`library` $library^)? $query `,` $key `,` $value (`mask` $mask^)?
    (`upto` $upto^)? (`causal` $causal^)? `scale` $scale (`else` $fallback^)?
    attr-dict `:` functional-type(operands, results)
  }];
  let extraClassDeclaration = [{
    /// The most that cuDNN takes, and that a thread has registers for.
    static constexpr int64_t maxDepth = 256;
  }];
}

#endif // SUFFUSE_PLAN_LIBRARY_TD
