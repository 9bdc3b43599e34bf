//===- Graph.td - Tensor operations ---------------------------------------===//

#ifndef SUFFUSE_GRAPH_TD
#define SUFFUSE_GRAPH_TD

include "dialects/Graph/GraphBase.td"
include "mlir/IR/AttrTypeBase.td"
include "mlir/IR/OpAsmInterface.td"
include "mlir/Interfaces/ControlFlowInterfaces.td"
include "mlir/Interfaces/LoopLikeInterface.td"

def Graph_TableType : TypeDef<Graph_Dialect, "Table"> {
  let mnemonic = "table";
  let summary = "rows of coefficients, one for each step";
}

def Graph_TargetAttr : AttrDef<Graph_Dialect, "Target"> {
  let mnemonic = "target";
  let summary = "What the program is compiled for";
  let description = [{
    A module's `graph.target`, as in `<"cuda:sm_90">` or
    `<"cpu", vector_bits = 256>`. Without one it is `<"cpu">`, with 128 bits.
    The compiler sets it from its options, and passes ask it what they must know.
    With `bf16_dots` one instruction adds two products of bf16 to each f32 lane,
    and with `int8_dots` four products of bytes to each i32 lane. With `bf16_tiles`
    one instruction multiplies two small matrices of bf16, as in AMX.

    Constraints: the name is `cpu` or `cuda`, perhaps with a colon and a model;
    a vector register has 128, 256 or 512 bits.
  }];
  let parameters = (ins StringRefParameter<>:$name,
                        DefaultValuedParameter<"unsigned", "128">:$vector_bits,
                        DefaultValuedParameter<"bool", "false">:$bf16_dots,
                        DefaultValuedParameter<"bool", "false">:$int8_dots,
                        DefaultValuedParameter<"bool", "false">:$bf16_tiles);
  let assemblyFormat = [{
    `<` $name (`,` struct($vector_bits, $bf16_dots, $int8_dots, $bf16_tiles)^)? `>`
  }];
  let genVerifyDecl = 1;
  let extraClassDeclaration = [{
    /// That of the module which is `op` or holds it.
    static TargetAttr of(Operation *op);

    bool isCuda() const { return getName().split(':').first == "cuda"; }
    /// Such as "sm_90", or empty.
    StringRef getModel() const { return getName().split(':').second; }
    /// The multiply-adds of one rank in a second. On a GPU that lies between
    /// those in f32 and those on its tensor cores.
    double getWorkRate() const { return isCuda() ? 5e13 : 2.5e11; }

    /// Up to so many bytes of a rank's parts, an all-to-all or an all-gather
    /// costs mostly its latency. On a GPU that includes packing and launching.
    double getLatencyBytes() const { return isCuda() ? 16 << 20 : 32 << 10; }

    // What its libraries take.
    bool multipliesFloat8() const;
    bool needsFiltersChannelsLast() const { return isCuda(); }
    bool takesGaps() const { return isCuda(); }
  }];
}

def Graph_NumericsAttr : AttrDef<Graph_Dialect, "Numerics"> {
  let mnemonic = "numerics";
  let summary = "What the compiler may do that changes a result's last bits";
  let description = [{
    A module's `graph.numerics`, as in `<winograd = false>`. Three are allowed by
    default: `winograd`, the CPU's method for small windows; `skip_rounding`, by
    which a GPU's library adds a bias to a bf16 product, or applies GELU to it,
    before it rounds; and `fast_sigmoid`, a GPU's approximate instructions for a
    sigmoid that is rounded to bf16 or f16. With `tf32`, a GPU may round the
    operands of f32 matmuls and convolutions to TF32.

    With `exact`, no bit depends on the mesh, the layouts or the batch size. That
    overrides `skip_rounding`, `fast_sigmoid` and `tf32`.
  }];
  let parameters = (ins DefaultValuedParameter<"bool", "true">:$winograd,
                        DefaultValuedParameter<"bool", "true">:$skip_rounding,
                        DefaultValuedParameter<"bool", "true">:$fast_sigmoid,
                        DefaultValuedParameter<"bool", "false">:$tf32,
                        DefaultValuedParameter<"bool", "false">:$exact);
  let assemblyFormat = "`<` struct(params) `>`";
  let extraClassDeclaration = [{
    /// That of the module which is `op` or holds it.
    static NumericsAttr of(Operation *op);

    bool maySkipRounding() const { return getSkipRounding() && !getExact(); }
    bool mayApproximate() const { return getFastSigmoid() && !getExact(); }
  }];
}

class Graph_Op<string mnemonic, list<Trait> traits = []>
    : Op<Graph_Dialect, mnemonic, traits> {
  let hasVerifier = 1;
}

//===----------------------------------------------------------------------===//
// Sources
//===----------------------------------------------------------------------===//

def Graph_WeightOp : Graph_Op<"weight", [Pure]> {
  let summary = "A tensor of the checkpoint, by name";
  let description = [{
    Weights are run-time values, and are never folded. One of 8 bits can only be
    rearranged and widened. If there is also an f32 weight whose name adds
    ".scale" to its own, the runtime can make both from floats.

    Constraints: the name is not empty.
  }];
  let arguments = (ins StrAttr:$name);
  let results = (outs Suffuse_Tensor:$result);
  let assemblyFormat = "$name attr-dict `:` type($result)";
}

def Graph_SeedOp : Graph_Op<"seed", [Pure]> {
  let summary = "The seed of this call";
  let results = (outs 0DTensorOf<[I64]>:$result);
  let assemblyFormat = "attr-dict `:` type($result)";
  let hasVerifier = 0;
}

def Graph_IotaOp : Graph_Op<"iota", [Pure, Graph_Fusible]> {
  let summary = "Numbers the elements of a tensor";
  let description = [{
    The element at (i, j, ...) is `strides[0] * i + strides[1] * j + ...`.

    Constraints: there is one stride for each dimension.
  }];
  let arguments = (ins DenseI64ArrayAttr:$strides);
  let results = (outs StaticShapeTensorOf<[I32, I64]>:$result);
  let assemblyFormat = "`strides` $strides attr-dict `:` type($result)";
}

def Graph_RandomOp : Graph_Op<"random",
    [Pure, SameTypeOperands] # ElementwiseMappable.traits> {
  let summary = "Philox noise, as a function of its coordinates";
  let description = [{
    Each element depends on its five operands and on nothing else, which is why
    noise is the same on every mesh and needs no rule of its own.
    docs/numerics.md defines the bits.
  }];
  let arguments = (ins Graph_DistributionAttr:$distribution,
    TypeOrValueSemanticsContainer<I64, "i64">:$seed, AnyType:$sample,
    AnyType:$step, AnyType:$stream, AnyType:$element);
  let results = (outs TypeOrValueSemanticsContainer<F32, "f32">:$result);
  let assemblyFormat = [{
    $distribution `seed` $seed `sample` $sample `step` $step `stream` $stream
    `element` $element attr-dict `:` type($seed) `->` type($result)
  }];
  let hasVerifier = 0;
}

//===----------------------------------------------------------------------===//
// Views: each element of the result is an element of an operand
//===----------------------------------------------------------------------===//

defvar ViewTraits =
  [Pure, SameOperandsAndResultElementType, Graph_Fusible, Graph_View];

class Graph_ViewOp<string mnemonic, dag attributes = (ins), string format = "">
    : Graph_Op<mnemonic, ViewTraits> {
  let arguments = !con((ins Suffuse_Tensor:$input), attributes);
  let results = (outs Suffuse_Tensor:$result);
  let assemblyFormat =
    "$input " # format # " attr-dict `:` type($input) `->` type($result)";
  let hasFolder = 1;
}

def Graph_ReshapeOp : Graph_ViewOp<"reshape"> {
  let summary = "The same elements in row-major order, in another shape";
  let description = "Constraints: the element counts are equal.";
}

def Graph_TransposeOp : Graph_ViewOp<"transpose",
    (ins DenseI64ArrayAttr:$dims), "`dims` $dims"> {
  let summary = "Permutes dimensions";
  let description = [{
    Dimension i of the result is dimension `dims[i]` of the input.

    Constraints: `dims` is a permutation.
  }];
}

def Graph_BroadcastOp : Graph_ViewOp<"broadcast",
    (ins DenseI64ArrayAttr:$dims), "`dims` $dims"> {
  let summary = "Repeats a tensor along new or stretched dimensions";
  let description = [{
    Dimension i of the input becomes dimension `dims[i]` of the result.

    Constraints: `dims` ascends and has one entry for each input dimension; each
    input extent is 1 or equals the result's.
  }];
}

def Graph_SliceOp : Graph_ViewOp<"slice",
    (ins DenseI64ArrayAttr:$start, DenseI64ArrayAttr:$step),
    "`start` $start `step` $step"> {
  let summary = "Takes evenly spaced elements";
  let description = [{
    Index i of the result is index `start + i * step` of the input.

    Constraints: the ranks are equal; steps are positive; every index is inside
    the input.
  }];
  let extraClassDeclaration = [{
    Window getWindow(int64_t dim) { return {getStep()[dim], 1, getStart()[dim]}; }
  }];
}

def Graph_ResizeOp : Graph_ViewOp<"resize",
    (ins OptionalAttr<DenseI64ArrayAttr>:$numerators,
         OptionalAttr<DenseI64ArrayAttr>:$denominators,
         OptionalAttr<DenseI64ArrayAttr>:$phases)> {
  let summary = "Resamples to the nearest element";
  let description = [{
    Index i of the result is index `(i * numerator + phase) / denominator` of
    the input, rounded down. By default these are the input's extent, 0 and the
    result's extent, as in PyTorch; a shard spells them out.

    Constraints: the ranks are equal; every index is inside the input.
  }];
  let assemblyFormat = [{
    `nearest` $input (`by` $numerators^ `over` $denominators `phase` $phases)?
    attr-dict `:` type($input) `->` type($result)
  }];
  let extraClassDeclaration = "Window getWindow(int64_t dim);";
}

def Graph_ReverseOp : Graph_Op<"reverse",
    ViewTraits # [SameOperandsAndResultShape]> {
  let summary = "Reverses the order of elements along dimensions";
  let description = "Constraints: `dims` ascends.";
  let arguments = (ins Suffuse_Tensor:$input, DenseI64ArrayAttr:$dims);
  let results = (outs Suffuse_Tensor:$result);
  let assemblyFormat = [{
    $input `dims` $dims attr-dict `:` custom<OneOrTwo>(type($input), type($result))
  }];
}

def Graph_GatherOp : Graph_Op<"gather",
    [Pure, Graph_Fusible, AllElementTypesMatch<["input", "result"]>]> {
  let summary = "Takes the elements at given indices of one dimension";
  let description = [{
    As in `numpy.take`, the dimensions of `indices` stand in the place of `dim`.
    With `along`, as in `numpy.take_along_axis`, each element of the result has
    an index of its own. An index that is negative or too large gives NaN, or 0
    among integers.

    Constraints: with `along`, the indices have the input's shape, but for `dim`.
  }];
  let arguments = (ins Suffuse_Tensor:$input,
    StaticShapeTensorOf<[I32, I64]>:$indices, I64Attr:$dim, UnitAttr:$along);
  let results = (outs Suffuse_Tensor:$result);
  let assemblyFormat = [{
    (`along` $along^)? $input `,` $indices `dim` $dim attr-dict `:`
    functional-type(operands, results)
  }];
}

def Graph_ConcatOp : Graph_Op<"concat", ViewTraits> {
  let summary = "Joins tensors along a dimension";
  let description = "Constraints: the other extents are equal.";
  let arguments = (ins Variadic<Suffuse_Tensor>:$inputs, I64Attr:$dim);
  let results = (outs Suffuse_Tensor:$result);
  let assemblyFormat =
    "$inputs `dim` $dim attr-dict `:` functional-type($inputs, $result)";
  let hasFolder = 1;
}

//===----------------------------------------------------------------------===//
// Reductions and products
//===----------------------------------------------------------------------===//

def Graph_ReduceOp : Graph_Op<"reduce",
    [Pure, Graph_Fusible, SameOperandsAndResultElementType]> {
  let summary = "Combines elements along dimensions, which are dropped";
  let description = [{
    `max` and `min` pass a NaN on. `moments` merges the triples that
    `graph.moments` makes, and `digits` what `graph.digit_sums` makes. An `exact`
    sum has the same bits in any order, as all sums of an exact module have.

    Constraints: `dims` ascends; `mean` needs floats; `sum` needs numbers;
    `moments` needs f64 and keeps a last dimension of 3; `digits` needs i64 and
    keeps a last dimension of 4 or more; only a sum of f32 or f64 is `exact`.
  }];
  let arguments = (ins Graph_ReductionAttr:$kind, Suffuse_Tensor:$input,
                       DenseI64ArrayAttr:$dims, UnitAttr:$exact);
  let results = (outs Suffuse_Tensor:$result);
  let assemblyFormat = [{
    $kind $input `dims` $dims (`exact` $exact^)? attr-dict `:` type($input) `->` type($result)
  }];
  let hasFolder = 1;
}

def Graph_ScatterOp : Graph_Op<"scatter",
    [Pure, AllElementTypesMatch<["input", "updates", "result"]>,
     AllShapesMatch<["input", "result"]>]> {
  let summary = "`input`, with updates at given indices of one dimension";
  let description = [{
    `indices` names the destination of each update: one for each position along
    `dim`, or one for each element. The updates of a destination are applied in
    their order, so the last one to `replace` it stays, and a sum has the same
    bits on every mesh and target. An update whose index is negative or too
    large is dropped. `max` and `min` pass a NaN on.

    Constraints: the updates have the input's shape, but for `dim`; only
    `replace` takes bools.
  }];
  let arguments = (ins Graph_UpdateAttr:$kind, Suffuse_Tensor:$input,
    StaticShapeTensorOf<[I64]>:$indices, Suffuse_Tensor:$updates, I64Attr:$dim);
  let results = (outs Suffuse_Tensor:$result);
  let assemblyFormat = [{
    $kind $input `,` $indices `,` $updates `dim` $dim attr-dict `:`
    functional-type(operands, results)
  }];
  let extraClassDeclaration = [{
    bool hasIndexForEach() { return rankOf(getIndices()) > 1; }
  }];
}

def Graph_MomentsOp : Graph_Op<"moments", [Pure]> {
  let summary = "The statistics that a norm needs";
  let description = [{
    For each set of elements that `graph.norm` with the same `kind` and `count`
    normalises together, gives their count, their mean and the sum of their
    squared distances from it. Unlike sums of squares, these merge without
    cancellation. For `rms` the mean counts as 0, so an infinity makes no NaN.
  }];
  let arguments = (ins Graph_NormKindAttr:$kind, I64Attr:$count,
                       Suffuse_FloatTensor:$input);
  let results = (outs StaticShapeTensorOf<[F64]>:$result);
  let assemblyFormat =
    "$kind $count $input attr-dict `:` type($input) `->` type($result)";
}

def Graph_NormOp : Graph_Op<"norm", [Pure, AttrSizedOperandSegments]> {
  let summary = "RMS, layer or group normalisation";
  let description = [{
    `rms` and `layer` normalise the last `count` dimensions, whose shape `weight`
    and `bias` have. `group` divides dimension 1 into `count` groups and
    normalises each together with all later dimensions; `weight` and `bias` have
    one element for each channel. With `moments`, those statistics stand in for
    the input's own.

    Constraints: `count` fits the input; `eps` is not negative; the result,
    weight and bias have the input's element type.
  }];
  let arguments = (ins Graph_NormKindAttr:$kind, I64Attr:$count,
    Suffuse_FloatTensor:$input, Optional<Suffuse_FloatTensor>:$weight,
    Optional<Suffuse_FloatTensor>:$bias,
    Optional<StaticShapeTensorOf<[F64]>>:$moments, F64Attr:$eps);
  let results = (outs Suffuse_FloatTensor:$result);
  let assemblyFormat = [{
    $kind $count $input (`weight` $weight^)? (`bias` $bias^)?
    (`moments` $moments^)? `eps` $eps attr-dict `:`
    functional-type(operands, results)
  }];
}

def Graph_MatmulOp : Graph_Op<"matmul",
    [Pure, Graph_Product, AllElementTypesMatch<["lhs", "rhs"]>]> {
  let summary = "Multiplies matrices";
  let description = [{
    `[..., m, k]` times `[k, n]` or `[..., k, n]` gives `[..., m, n]`. Narrow
    floats are summed in f32, and an f32 result is that sum before its rounding.

    Constraints: the contracted extents are equal, and so are the leading ones;
    the result has the operands' type, or is f32 if they are narrow. Only the
    compiler multiplies 8-bit floats, which give bf16 or f32.
  }];
  defvar Operand = StaticShapeTensorOf<[F32, BF16, F16, F64, F8E4M3FN]>;
  let arguments = (ins Operand:$lhs, Operand:$rhs);
  let results = (outs Suffuse_FloatTensor:$result);
  let assemblyFormat =
    "$lhs `,` $rhs attr-dict `:` functional-type(operands, results)";
}

def Graph_ConvOp : Graph_Op<"conv",
    [Pure, Graph_Product, AllElementTypesMatch<["input", "filter"]>]> {
  let summary = "Cross-correlates over one to three dimensions";
  let description = [{
    The input is `[batch, channels, ...]` and the filter
    `[outputs, channels / groups, ...]`, from which the groups follow. `pad`
    gives the zeros before and then after the input.

    One rank's part remembers what decides a CPU's method: `whole` has the
    outputs of a group and the spatial extents of the whole result, and `phase`
    where the part begins on the grid of Winograd's tiles.

    Constraints: the groups divide both channel counts; each list has one entry
    for each spatial dimension; strides and dilations are positive, and padding
    is not negative; the bias has the input's type, and so has the result, unless
    it is f32 and the input narrow.
  }];
  let arguments = (ins Suffuse_FloatTensor:$input, Suffuse_FloatTensor:$filter,
    Optional<Suffuse_FloatTensor>:$bias,
    OptionalAttr<DenseI64ArrayAttr>:$strides,
    OptionalAttr<DenseI64ArrayAttr>:$dilations,
    OptionalAttr<DenseI64ArrayAttr>:$pad_low,
    OptionalAttr<DenseI64ArrayAttr>:$pad_high,
    OptionalAttr<DenseI64ArrayAttr>:$whole,
    OptionalAttr<DenseI64ArrayAttr>:$phase);
  let builders = [OpBuilder<(ins "Type":$type, "Value":$input, "Value":$filter,
      "Value":$bias, "DenseI64ArrayAttr":$strides, "DenseI64ArrayAttr":$dilations,
      "DenseI64ArrayAttr":$low, "DenseI64ArrayAttr":$high), [{
    build($_builder, $_state, type, input, filter, bias, strides, dilations, low,
          high, nullptr, nullptr);
  }]>];
  let results = (outs Suffuse_FloatTensor:$result);
  let assemblyFormat = [{
    $input `,` $filter (`bias` $bias^)? (`stride` $strides^)?
    (`dilation` $dilations^)? (`pad` $pad_low^ $pad_high)? attr-dict `:`
    functional-type(operands, results)
  }];
  let extraClassDeclaration = [{
    /// The attributes, with their defaults filled in.
    ConvGeometry getGeometry();
    /// What the result reads of the input along `dim`, which is 2 or more.
    Window getWindow(int64_t dim);
    int64_t getGroups();

    /// These attributes, with their defaults filled in.
    Dims getWholeExtents();
    Dims getPhases();
    /// The points along each of the last two dimensions with which a CPU should
    /// use Winograd's method, or 0 if it should not.
    int64_t getWinogradPoints();
    /// Says that the result is the part of that of `other` from `start` on.
    void setPartOf(ConvOp other, ArrayRef<int64_t> start);
  }];
}

def Graph_AttentionOp : Graph_Op<"attention",
    [Pure, Graph_Product, AttrSizedOperandSegments,
     AllElementTypesMatch<["query", "key", "value"]>]> {
  let summary = "Computes `softmax(scale * query * key^T + mask) * value`";
  let description = [{
    The query is `[batch, heads, queries, depth]`, the key
    `[batch, key heads, keys, depth]`, and the value is like the key but may have
    another depth. Neighbouring heads share a key head. `upto` gives the last key
    that each query sees, which is causal attention if it is an iota. A query
    that sees nothing gives 0. Memory grows with the tokens, not their square.

    Keys may come in several turns. If it is `unfinished`, the op gives the state
    of each query, in f32, for the next to take `after`: the weighted sum of the
    values, then the largest score, to which the weights are relative, then the
    sum of the weights.

    Constraints: the key heads divide the heads; a depth is at most 4,096; the
    mask has the query's element type, and each of its extents is 1 or that of
    `[batch, heads, queries, keys]`.
  }];
  defvar Operand = StaticShapeTensorOf<[F32, BF16, F16]>;
  let arguments = (ins Operand:$query, Operand:$key, Operand:$value,
    Optional<Operand>:$mask, Optional<StaticShapeTensorOf<[I64]>>:$upto,
    Optional<StaticShapeTensorOf<[F32]>>:$state, UnitAttr:$unfinished,
    F64Attr:$scale);
  let results = (outs Operand:$result);
  let assemblyFormat = [{
    (`unfinished` $unfinished^)? $query `,` $key `,` $value (`mask` $mask^)?
    (`upto` $upto^)? (`after` $state^)? `scale` $scale attr-dict `:`
    functional-type(operands, results)
  }];
}

include "dialects/Graph/GraphDigits.td"
include "dialects/Graph/GraphGradients.td"

//===----------------------------------------------------------------------===//
// The rolled loop
//===----------------------------------------------------------------------===//

def Graph_TableOp : Graph_Op<"table", [Pure, Graph_Internal, IsolatedFromAbove]> {
  let summary = "Computes a row of f64 coefficients for each step, on the host";
  let description = [{
    The body takes the step, the number of steps (both i64) and `inputs`, and
    yields the row. If the table is `resizable`, the caller may replace `steps`,
    so that another step count compiles nothing.

    Constraints: `steps` is positive; the row holds only f64.
  }];
  let arguments = (ins I64Attr:$steps, UnitAttr:$resizable,
                       Variadic<Suffuse_Tensor>:$inputs);
  let results = (outs Graph_TableType:$result);
  let regions = (region SizedRegion<1>:$body);
  let assemblyFormat = [{
    `steps` $steps (`resizable` $resizable^)? (`(` $inputs^ `:` type($inputs) `)`)?
    attr-dict-with-keyword $body
  }];
  let hasVerifier = 0;
  let hasRegionVerifier = 1;
}

def Graph_FirstRowsOp : Graph_Op<"first_rows", [Pure, Graph_Internal]> {
  let summary = "The coefficients of the first steps, and 0 after the last";
  let arguments = (ins Graph_TableType:$table);
  let results = (outs 2DTensorOf<[F64]>:$result);
  let assemblyFormat = "$table attr-dict `:` type($result)";
}

def Graph_LoopOp : Graph_Op<"loop", [Graph_Internal, RecursiveMemoryEffects,
    DeclareOpInterfaceMethods<RegionBranchOpInterface,
                              ["getEntrySuccessorOperands"]>,
    DeclareOpInterfaceMethods<LoopLikeOpInterface,
      ["getRegionIterArgs", "getYieldedValuesMutable", "getLoopResults"]>]> {
  let summary = "Runs its body once for each row of a table";
  let description = [{
    The body takes the row and the carried values, and yields their next state.

    Constraints: a carried value keeps its type.
  }];
  let arguments = (ins Graph_TableType:$table, Variadic<Suffuse_Tensor>:$inits);
  let results = (outs Variadic<Suffuse_Tensor>:$results);
  let regions = (region SizedRegion<1>:$body);
  let assemblyFormat = [{
    $table `(` $inits `)` attr-dict `:` functional-type($inits, $results) $body
  }];
  let extraClassDeclaration = [{
    BlockArgument getRow() { return getBody().getArgument(0); }
    Block::BlockArgListType getCarried() {
      return getBody().getArguments().drop_front();
    }
    Operation *getYield() { return getBody().front().getTerminator(); }
  }];
}

def Graph_IfOp : Graph_Op<"if",
    [RecursiveMemoryEffects, NoRegionArguments,
     DeclareOpInterfaceMethods<RegionBranchOpInterface>]> {
  let summary = "Runs one of two regions, and the same on every rank";
  let description = [{
    Runs the first region if `predicate` is true. The host waits for the device to
    learn that. `skips` marks the branch of a step cache: a call reports the steps
    at which it has taken only the second region.

    In place of a predicate the compiler may name a `column` of the innermost
    loop's row, which the host has anyway, and which counts as true unless it is
    zero. `else_steps`, the number of steps known to have a zero, serves the report.

    Constraints: there is either a predicate, which every rank has whole, or a
    loop with that column; both regions yield the result types.
  }];
  let arguments = (ins Optional<0DTensorOf<[I1]>>:$predicate, UnitAttr:$skips,
    OptionalAttr<I64Attr>:$column, OptionalAttr<I64Attr>:$else_steps);
  let results = (outs Variadic<Suffuse_Tensor>:$results);
  let regions = (region SizedRegion<1>:$then_body, SizedRegion<1>:$else_body);
  let builders = [
    OpBuilder<(ins "TypeRange":$types, "int64_t":$column, "int64_t":$elseSteps), [{
      build($_builder, $_state, types, Value(), UnitAttr(),
            $_builder.getI64IntegerAttr(column),
            $_builder.getI64IntegerAttr(elseSteps));
    }]>,
    OpBuilder<(ins "TypeRange":$types, "Value":$predicate, "bool":$skips), [{
      build($_builder, $_state, types, predicate, skips, IntegerAttr(),
            IntegerAttr());
    }]>
  ];
  let assemblyFormat = [{
    (`column` $column^)? (`else_steps` $else_steps^)?
    ($predicate^ `:` type($predicate))? (`skips` $skips^)? (`->` type($results)^)?
    attr-dict-with-keyword $then_body `else` $else_body
  }];
  let hasCanonicalizeMethod = 1;
}

def Graph_TakeRowsOp : Graph_Op<"take_rows",
    [Pure, Graph_Internal, AllElementTypesMatch<["whole", "piece"]>]> {
  let summary = "The rows of each run from `first` on";
  let description = [{
    Dimension 0 of `whole` is cut into runs of `run` rows, the last perhaps
    shorter. A piece has the same number of rows from each, so a rank that holds
    whole runs needs nothing from the others. Past the end of a run, its last
    row repeats.

    Constraints: `run` is positive; the runs divide the piece's rows; the other
    extents are equal.
  }];
  let arguments = (ins Suffuse_Tensor:$whole, 0DTensorOf<[I64]>:$first,
                       I64Attr:$run);
  let results = (outs Suffuse_Tensor:$piece);
  let assemblyFormat = [{
    $whole `from` $first `run` $run attr-dict `:` functional-type(operands, results)
  }];
}

def Graph_PutRowsOp : Graph_Op<"put_rows",
    [Pure, Graph_Internal, AllElementTypesMatch<["whole", "piece", "result"]>,
     AllShapesMatch<["whole", "result"]>]> {
  let summary = "`whole`, with a piece in place of some rows of each run";
  let description = [{
    `column` of the innermost loop's row gives the first of them. Rows past the
    end of a run are dropped, and all are if the first is negative. A value that
    the loop carries is updated in place.

    Constraints: as for `graph.take_rows`.
  }];
  let arguments = (ins Suffuse_Tensor:$whole, Suffuse_Tensor:$piece,
                       I64Attr:$column, I64Attr:$run);
  let results = (outs Suffuse_Tensor:$result);
  let assemblyFormat = [{
    $whole `,` $piece `column` $column `run` $run attr-dict `:`
    functional-type(operands, results)
  }];
}

def Graph_CheckOp : Graph_Op<"check"> {
  let summary = "Fails the call unless every element of `holds` is true";
  let description = [{
    Each `{}` in the message stands for one of `shown`, at the first element that
    is false. The host waits for the device here.

    Constraints: all operands have one shape; there is a `{}` for each of `shown`.
  }];
  let arguments = (ins StaticShapeTensorOf<[I1]>:$holds,
    Variadic<StaticShapeTensorOf<[F64]>>:$shown, StrAttr:$message);
  let assemblyFormat = [{
    $holds `else` $message (`(` $shown^ `)`)? attr-dict `:` type(operands)
  }];
}

def Graph_PreviewOp : Graph_Op<"preview", [Graph_Internal]> {
  let summary = "Shows a tensor to the caller, while the call goes on";
  let description = "Every rank has it whole. The host waits for the device here.";
  let arguments = (ins Suffuse_Tensor:$value);
  let assemblyFormat = "$value attr-dict `:` type($value)";
  let hasVerifier = 0;
}

def Graph_YieldOp : Graph_Op<"yield",
    [Pure, ReturnLike, Terminator, ParentOneOf<["TableOp", "LoopOp", "IfOp"]>]> {
  let summary = "Ends a region";
  let arguments = (ins Variadic<AnyType>:$values);
  let assemblyFormat = "attr-dict ($values^ `:` type($values))?";
  let hasVerifier = 0;
}

#endif // SUFFUSE_GRAPH_TD
