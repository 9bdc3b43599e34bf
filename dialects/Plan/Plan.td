//===- Plan.td - Kernels, and what the runtime executes -------------------===//

#ifndef SUFFUSE_PLAN_TD
#define SUFFUSE_PLAN_TD

include "dialects/Graph/GraphBase.td"
include "dialects/Plan/PlanEnums.td"
include "dialects/Plan/PlanInterfaces.td"
include "mlir/IR/BuiltinAttributeInterfaces.td"
include "mlir/IR/SymbolInterfaces.td"

def Plan_Dialect : Dialect {
  let name = "plan";
  let cppNamespace = "::suffuse::plan";
  let summary = "Kernels, buffers and the instructions that the runtime executes";
  let description = [{
    One function for each class of ranks comes in, on local tensors. The dialect
    settles each value's order in memory, which ops share a kernel, and where
    every buffer lies. What is left is one-to-one with the bundle, except for how
    a kernel's points map to vector lanes or threads: that is the target's.
  }];
  let dependentDialects = ["::suffuse::graph::GraphDialect"];
}

class Plan_Op<string mnemonic, list<Trait> traits = []>
    : Op<Plan_Dialect, mnemonic, traits>;

defvar UsesSymbols = DeclareOpInterfaceMethods<SymbolUserOpInterface>;
defvar InModule = HasParent<"::mlir::ModuleOp">;
defvar IsKernel =
  [Symbol, InModule, DeclareOpInterfaceMethods<Plan_KernelOpInterface>];

def Plan_Buffer : StaticShapeMemRefOf<[AnyType]>;

//===----------------------------------------------------------------------===//
// Kernels
//===----------------------------------------------------------------------===//

def Plan_KernelOp : Plan_Op<"kernel", IsKernel # [IsolatedFromAbove]> {
  let summary = "A scalar body, run at each point of an iteration space";
  let description = [{
    The space has the `parallel` dimensions d0, d1, ... and then the `swept`
    ones. The body runs once for each parallel point, and each `plan.sweep` in it
    runs over all swept points. Memory is contiguous along the last swept
    dimension if the kernel is `rowwise`, and otherwise along the last parallel
    one. The arguments are flat buffers, of which none is both read and written.
    Emitting it settles its `tasks`, and on a GPU the `threads` of each.

    Constraints: extents are positive; a rowwise kernel has a swept dimension,
    and any other has a parallel one.
  }];
  let arguments = (ins SymbolNameAttr:$sym_name, DenseI64ArrayAttr:$parallel,
                       DenseI64ArrayAttr:$swept, UnitAttr:$rowwise,
                       OptionalAttr<I64Attr>:$tasks,
                       OptionalAttr<I64Attr>:$threads);
  let regions = (region SizedRegion<1>:$body);
  let assemblyFormat = [{
    $sym_name `parallel` $parallel `swept` $swept (`rowwise` $rowwise^)?
    (`tasks` $tasks^)? (`threads` $threads^)? attr-dict-with-keyword $body
  }];
  let extraClassDeclaration = [{
    /// The parallel extents, then the swept ones.
    Dims getExtents();
    /// The dimension along which memory is contiguous.
    int64_t getContiguousDim();
  }];
  let hasVerifier = 1;
}

def Plan_SweepOp : Plan_Op<"sweep",
    [RecursiveMemoryEffects, NoRegionArguments, HasParent<"KernelOp">]> {
  let summary = "Runs over the swept dimensions, and reduces what it yields";
  let description = [{
    Constraints: each result has a reduction, which is `sum`, `max` or `min`.
  }];
  let arguments = (ins TypedArrayAttrBase<Graph_ReductionAttr, "reductions">:$kinds);
  let results = (outs Variadic<AnyType>:$results);
  let regions = (region SizedRegion<1>:$body);
  let assemblyFormat = [{
    custom<Reductions>($kinds, type($results)) attr-dict-with-keyword $body
  }];
  let extraClassDeclaration = [{
    graph::Reduction getKind(unsigned result);
    /// Whether it sums floats in an exact module.
    bool hasFixedOrder();
  }];
  let hasRegionVerifier = 1;
}

// An op with a `position`, which `plan.index` describes.
class Plan_PointOp<string mnemonic, list<Trait> traits = []>
    : Plan_Op<mnemonic, traits> {
  let hasVerifier = 1;
}

class Plan_ElementOf<string value>
    : TypesMatchWith<value # " is an element of the buffer", "buffer", value,
        "::llvm::cast<::mlir::MemRefType>($_self).getElementType()">;

def Plan_IndexOp : Plan_PointOp<"index", [NoMemoryEffect]> {
  let summary = "The value of `position` at the current point";
  let description = [{
    A position, here as in `plan.load` and `plan.store`, is quasi-affine in the
    kernel's dimensions.

    Constraints: only inside a sweep does it use the swept ones.
  }];
  let arguments = (ins AffineMapAttr:$position);
  let results = (outs I64:$result);
  let assemblyFormat = "custom<Position>($position) attr-dict";
}

def Plan_LoadOp : Plan_PointOp<"load",
    [NoMemoryEffect, AttrSizedOperandSegments, Plan_ElementOf<"result">]> {
  let summary = "Reads an element, or gives zero where `mask` is false";
  let description = "`shift`, which depends on data, is added to `position`.";
  let arguments = (ins Plan_Buffer:$buffer, AffineMapAttr:$position,
                       Optional<I64>:$shift, Optional<I1>:$mask);
  let results = (outs AnyType:$result);
  let assemblyFormat = [{
    $buffer custom<Position>($position) (`plus` $shift^)? (`if` $mask^)?
    attr-dict `:` type($buffer)
  }];
}

def Plan_StoreOp : Plan_PointOp<"store", [Plan_ElementOf<"value">]> {
  let summary = "Writes an element";
  let description = [{
    Neighbours along the contiguous dimension write neighbouring elements. If it
    `sums`, an element becomes the sum of all values that have its position.

    Constraints: only a product's epilogue `sums`, in f64, and the points of a
    position are then one channel of one tile.
  }];
  let arguments = (ins AnyType:$value, Arg<Plan_Buffer, "", [MemWrite]>:$buffer,
                       AffineMapAttr:$position, UnitAttr:$sums);
  let assemblyFormat = [{
    (`sums` $sums^)? $value `,` $buffer custom<Position>($position) attr-dict `:`
    type($buffer)
  }];
}

def Plan_AttentionOp : Plan_Op<"attention", IsKernel> {
  let summary = "The kernel of a `graph.attention`";
  let description = [{
    Each target has its own blocking, so there is no body. The types give shapes
    and strides. The kernel takes its buffers in this order, with `upto` among
    them. `causal` and `log_sum_exp` are those of a `plan.attend`. It is
    dispatched and launched like a `plan.kernel`.
  }];
  defvar Operand = TypeAttrOf<StaticShapeMemRefOf<[F32, BF16, F16]>>;
  let arguments = (ins SymbolNameAttr:$sym_name, Operand:$query, Operand:$key,
    Operand:$value, OptionalAttr<Operand>:$mask, UnitAttr:$upto, UnitAttr:$causal,
    OptionalAttr<Operand>:$state, Operand:$output, UnitAttr:$log_sum_exp,
    F64Attr:$scale, OptionalAttr<I64Attr>:$tasks, OptionalAttr<I64Attr>:$threads,
    DefaultValuedAttr<I64Attr, "0">:$shared_bytes);
  let assemblyFormat = [{
    $sym_name `(` $query `,` $key `,` $value `)` (`mask` $mask^)? (`upto` $upto^)?
    (`causal` $causal^)? (`after` $state^)? `->` $output
    (`log_sum_exp` $log_sum_exp^)? `scale` $scale (`tasks` $tasks^)?
    (`threads` $threads^)? attr-dict
  }];
  let extraClassDeclaration = [{
    int64_t getValueDepth() { return getValue().getDimSize(3); }
    bool isUnfinished() { return getOutput().getDimSize(3) > getValueDepth(); }
  }];
}

def Plan_ScatterOp : Plan_Op<"scatter", IsKernel> {
  let summary = "The kernel of a `graph.scatter`";
  let description = [{
    `input` is `[slabs, rows, columns]`, and an index names a row. `indices` is
    `[updates]` or `[slabs, updates, columns]`. The kernel takes these two, the
    updates and the result, all row-major. It is dispatched and launched like a
    `plan.kernel`. If it is `in_place`, the result lies where the input does, and
    only the updates are written.
  }];
  let arguments = (ins SymbolNameAttr:$sym_name, Graph_UpdateAttr:$kind,
    TypeAttrOf<MemRefRankOf<[AnyType], [3]>>:$input,
    TypeAttrOf<MemRefRankOf<[I64], [1, 3]>>:$indices,
    OptionalAttr<I64Attr>:$tasks, OptionalAttr<I64Attr>:$threads, UnitAttr:$in_place);
  let assemblyFormat = [{
    $sym_name $kind `(` $input `,` $indices `)` (`in_place` $in_place^)?
    (`tasks` $tasks^)? (`threads` $threads^)? attr-dict
  }];
  let extraClassDeclaration = [{
    bool hasIndexForEach() { return getIndices().getRank() == 3; }
    int64_t countUpdates() { return getIndices().getDimSize(hasIndexForEach()); }
  }];
}

def Plan_YieldOp : Plan_Op<"yield", [Pure, Terminator]> {
  let summary = "Ends a region";
  let arguments = (ins Variadic<AnyType>:$values);
  let builders = [OpBuilder<(ins), [{ build($_builder, $_state, ValueRange()); }]>];
  let assemblyFormat = "attr-dict ($values^ `:` type($values))?";
}

//===----------------------------------------------------------------------===//
// Ops on tensors, before buffers are assigned
//===----------------------------------------------------------------------===//

def Plan_ReorderOp : Plan_Op<"reorder",
    [Pure, SameOperandsAndResultType, Graph_Fusible, Graph_View]> {
  let summary = "The same tensor, in the order that its `plan.order` gives";
  let arguments = (ins Suffuse_Tensor:$input);
  let results = (outs Suffuse_Tensor:$result);
  let assemblyFormat = "$input attr-dict `:` type($input)";
}

def Plan_AliasOp : Plan_Op<"alias", [Pure, SameOperandsAndResultElementType]> {
  let summary = "The memory of `input` from element `offset` on";
  let description = [{
    Its input is stored, so before fusion it also keeps a chain of elementwise ops
    from growing longer.

    Constraints: the result lies inside the input.
  }];
  let arguments = (ins Suffuse_Tensor:$input, I64Attr:$offset);
  let results = (outs Suffuse_Tensor:$result);
  let assemblyFormat =
    "$input `at` $offset attr-dict `:` type($input) `->` type($result)";
  let hasVerifier = 1;
}

def Plan_JoinOp : Plan_Op<"join", [Pure, SameOperandsAndResultElementType]> {
  let summary = "A tensor whose `parts` are computed in their places";
  let description = [{
    Each part begins at one of the `offsets`, in elements, and its
    `plan.strides` are those that it has there.

    Constraints: the parts lie inside the result and have as many elements; each
    is the result of an op in this block, and has no other use.
  }];
  let arguments = (ins Variadic<Suffuse_Tensor>:$parts, DenseI64ArrayAttr:$offsets);
  let results = (outs Suffuse_Tensor:$result);
  let assemblyFormat =
    "$parts `at` $offsets attr-dict `:` functional-type(operands, results)";
  let hasVerifier = 1;
}

def Plan_DispatchOp : Plan_Op<"dispatch", [Pure, UsesSymbols]> {
  let summary = "Runs a kernel, whose arguments are the inputs and the results";
  let arguments = (ins FlatSymbolRefAttr:$kernel,
                       Variadic<Suffuse_Tensor>:$inputs);
  let results = (outs Variadic<Suffuse_Tensor>:$results);
  let assemblyFormat = [{
    $kernel `(` $inputs `)` attr-dict `:` functional-type($inputs, $results)
  }];
}

def Plan_PrepareOp : Plan_Op<"prepare",
    [RecursiveMemoryEffects, NoRegionArguments]> {
  let summary = "What depends on weights alone, and runs only when they change";
  let results = (outs Variadic<Suffuse_Tensor>:$results);
  let regions = (region SizedRegion<1>:$body);
  let assemblyFormat = "(`->` type($results)^)? attr-dict-with-keyword $body";
}

//===----------------------------------------------------------------------===//
// Instructions, on buffers. lib/Bundle/Bundle.fbs has their contracts.
//===----------------------------------------------------------------------===//

def Plan_ConstantOp : Plan_Op<"constant", [Symbol, InModule]> {
  let summary = "Row-major data that the bundle holds";
  let arguments = (ins SymbolNameAttr:$sym_name, ElementsAttr:$value);
  let assemblyFormat = "$sym_name `=` $value attr-dict";
}

def Plan_TableOp : Plan_Op<"table", [Symbol, IsolatedFromAbove, InModule]> {
  let summary = "The host function of a `graph.table`";
  let arguments = (ins SymbolNameAttr:$sym_name, I64Attr:$steps,
                       UnitAttr:$resizable);
  let regions = (region SizedRegion<1>:$body);
  let assemblyFormat = [{
    $sym_name `steps` $steps (`resizable` $resizable^)? attr-dict-with-keyword
    $body
  }];
}

def Plan_BufferOp : Plan_Op<"buffer", [Pure]> {
  let summary = "A tensor at byte `offset` of some memory";
  let description = [{
    Constraints: `source` is given exactly for a port or a constant.
  }];
  let arguments = (ins Plan_Space:$space,
    OptionalAttr<FlatSymbolRefAttr>:$source, I64Attr:$offset);
  let results = (outs Plan_Buffer:$result);
  let assemblyFormat =
    "$space ($source^)? `at` $offset attr-dict `:` type($result)";
  let hasVerifier = 1;
}

def Plan_Instruction : Suffuse_Trait<"Instruction", "plan">;

// Besides buffers, instructions act on these, which Plan.h describes.
def Plan_Host : Resource<"::suffuse::plan::Host">;
def Plan_Network : Resource<"::suffuse::plan::Network">;
defvar UsesHost = MemoryEffects<[MemWrite<Plan_Host>]>;
defvar UsesNetwork = MemoryEffects<[MemWrite<Plan_Network>]>;

class Plan_InstructionOp<string mnemonic, list<Trait> traits = []>
    : Plan_Op<mnemonic, traits # [Plan_Instruction]>;
class Plan_Read<Constraint type = Plan_Buffer> : Arg<type, "", [MemRead]>;
class Plan_Written<Constraint type = Plan_Buffer> : Arg<type, "", [MemWrite]>;

def Plan_LaunchOp : Plan_InstructionOp<"launch",
    [UsesSymbols, DeclareOpInterfaceMethods<MemoryEffectsOpInterface>]> {
  let summary = "Runs a kernel";
  let description = [{
    The `gapped` kernel does the same where the rank's parts of the function's
    `plan.gapped` ports lie inside the whole tensors.

    Constraints: the last `written` buffers are those that the kernel writes.
  }];
  let arguments = (ins FlatSymbolRefAttr:$kernel, Variadic<Plan_Buffer>:$buffers,
                       DefaultValuedAttr<I64Attr, "1">:$written,
                       OptionalAttr<FlatSymbolRefAttr>:$gapped);
  let assemblyFormat = [{
    $kernel `(` $buffers `)` (`gapped` $gapped^)? attr-dict `:` type($buffers)
  }];
}

def Plan_CallOp : Plan_InstructionOp<"call",
    [AttrSizedOperandSegments, UsesSymbols]> {
  let summary = "Calls the target's library";
  let description = [{
    lib/Bundle/Bundle.fbs lists the kinds, and what each takes. The inputs
    that are `prepared` change only when the prepare part runs, so the library
    may pack them then. The `fallback` kernel takes the inputs and the outputs if
    the library that is installed cannot.

    Constraints: the kind exists; each parameter is an `array<i64>`.
  }];
  let arguments = (ins StrAttr:$kind, Plan_Read<Variadic<Plan_Buffer>>:$inputs,
    Plan_Written<Variadic<Plan_Buffer>>:$outputs,
    DefaultValuedAttr<DenseI64ArrayAttr, "{}">:$prepared,
    OptionalAttr<DictionaryAttr>:$parameters,
    OptionalAttr<FlatSymbolRefAttr>:$fallback);
  let assemblyFormat = [{
    $kind `(` $inputs `)` (`prepared` $prepared^)? `into` $outputs
    (`with` $parameters^)? (`else` $fallback^)? attr-dict `:`
    functional-type($inputs, $outputs)
  }];
  let hasVerifier = 1;
}

def Plan_CopyOp : Plan_InstructionOp<"copy", [SameTypeOperands]> {
  let summary = "Copies a buffer";
  let arguments = (ins Plan_Read<>:$source, Plan_Written<>:$target);
  let assemblyFormat = "$source `into` $target attr-dict `:` type($source)";
}

def Plan_StartOp : Plan_InstructionOp<"start",
    [AttrSizedOperandSegments, UsesNetwork]> {
  let summary = "Starts this rank's share in a route";
  let arguments = (ins FlatSymbolRefAttr:$route,
    Plan_Read<Optional<Plan_Buffer>>:$source,
    Plan_Written<Optional<Plan_Buffer>>:$target);
  let assemblyFormat = [{
    $route (`from` $source^ `:` type($source))?
    (`into` $target^ `:` type($target))? attr-dict
  }];
}

def Plan_WaitOp : Plan_InstructionOp<"wait", [UsesSymbols, UsesNetwork]> {
  let summary = "Waits until this rank's share in a route is done";
  let description = [{
    It does nothing for a send that is not under way.

    Constraints: any other route was started earlier in the block.
  }];
  let arguments = (ins FlatSymbolRefAttr:$route);
  let assemblyFormat = "$route attr-dict";
}

def Plan_FillTableOp : Plan_InstructionOp<"fill_table", [UsesHost]> {
  let summary = "Computes a table's rows for this call";
  let arguments = (ins FlatSymbolRefAttr:$table,
                       Plan_Read<Variadic<Plan_Buffer>>:$inputs);
  let assemblyFormat = "$table (`(` $inputs^ `:` type($inputs) `)`)? attr-dict";
}

def Plan_FirstRowsOp : Plan_InstructionOp<"first_rows", [UsesHost]> {
  let summary = "Copies a table's first rows, and zeros after its last";
  let arguments = (ins FlatSymbolRefAttr:$table, Plan_Written<>:$rows);
  let assemblyFormat = "$table `into` $rows attr-dict `:` type($rows)";
}

def Plan_PutRowsOp : Plan_InstructionOp<"put_rows", [UsesHost]> {
  let summary = "Does in place what `graph.put_rows` does";
  let arguments = (ins Plan_Read<>:$piece, Plan_Written<>:$whole,
                       I64Attr:$column, I64Attr:$run);
  let assemblyFormat = [{
    $piece `into` $whole `column` $column `run` $run attr-dict `:` type(operands)
  }];
}

def Plan_CheckOp : Plan_InstructionOp<"check", [UsesHost]> {
  let summary = "Fails the call as `graph.check` does";
  let arguments = (ins Plan_Read<>:$holds,
    Plan_Read<Variadic<Plan_Buffer>>:$shown, StrAttr:$message);
  let assemblyFormat = [{
    $holds `else` $message (`(` $shown^ `)`)? attr-dict `:` type(operands)
  }];
}

def Plan_PreviewOp : Plan_InstructionOp<"preview", [UsesHost]> {
  let summary = "Shows a buffer to the caller, as `graph.preview` does";
  let arguments = (ins Plan_Read<>:$value);
  let assemblyFormat = "$value attr-dict `:` type($value)";
}

defvar HoldsInstructions = [NoRegionArguments, RecursiveMemoryEffects, UsesHost,
  SingleBlockImplicitTerminator<"YieldOp">];

def Plan_LoopOp : Plan_InstructionOp<"loop", HoldsInstructions> {
  let summary = "Copies each row of a table in turn, and runs the step";
  let arguments = (ins FlatSymbolRefAttr:$table, Plan_Written<>:$row);
  let regions = (region SizedRegion<1>:$body);
  let assemblyFormat = "$table `into` $row attr-dict `:` type($row) $body";
}

def Plan_IfOp : Plan_InstructionOp<"if", HoldsInstructions> {
  let summary = "Branches on the host, as `graph.if` does";
  let arguments = (ins Plan_Read<Optional<Plan_Buffer>>:$predicate, UnitAttr:$skips,
    OptionalAttr<I64Attr>:$column, OptionalAttr<I64Attr>:$else_steps);
  let regions = (region SizedRegion<1>:$then_body, SizedRegion<1>:$else_body);
  let assemblyFormat = [{
    (`column` $column^)? (`else_steps` $else_steps^)?
    ($predicate^ `:` type($predicate))? (`skips` $skips^)? attr-dict-with-keyword
    $then_body `else` $else_body
  }];
}

include "dialects/Plan/PlanGradients.td"
include "dialects/Plan/PlanLibrary.td"
include "dialects/Plan/PlanProduct.td"

#endif // SUFFUSE_PLAN_TD
