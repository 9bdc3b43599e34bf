//===- GraphGradients.td - The products of a backward pass ----------------===//
//
// A part of Graph.td.
//
//===----------------------------------------------------------------------===//

#ifndef SUFFUSE_GRAPH_GRADIENTS_TD
#define SUFFUSE_GRAPH_GRADIENTS_TD

def Graph_ConvFilterGradOp : Graph_Op<"conv_filter_grad",
    [Pure, Graph_Internal, Graph_Product,
     AllElementTypesMatch<["cotangent", "input"]>]> {
  let summary = "The gradient of a convolution's filter";
  let description = [{
    The input and the attributes are those of a `graph.conv`, whose filter has the
    result's shape and whose result has the cotangent's.

    Constraints: as for that convolution.
  }];
  let arguments = (ins Suffuse_FloatTensor:$cotangent, Suffuse_FloatTensor:$input,
    DenseI64ArrayAttr:$strides, DenseI64ArrayAttr:$dilations,
    DenseI64ArrayAttr:$pad_low, DenseI64ArrayAttr:$pad_high);
  let results = (outs Suffuse_FloatTensor:$result);
  let assemblyFormat = [{
    $cotangent `,` $input `stride` $strides `dilation` $dilations
    `pad` $pad_low $pad_high attr-dict `:` functional-type(operands, results)
  }];
  let builders = [OpBuilder<(ins "Type":$type, "Value":$cotangent, "Value":$input,
                                 "const ConvGeometry &":$geometry), [{
    build($_builder, $_state, type, cotangent, input, geometry.strides,
          geometry.dilations, geometry.padLow, geometry.padHigh);
  }]>];
  let extraClassDeclaration = [{
    ConvGeometry getGeometry();
    /// What the cotangent meets of the input along `dim`, which is 2 or more.
    Window getWindow(int64_t dim);
    int64_t getGroups();
  }];
}

def Graph_AttentionGradOp : Graph_Op<"attention_grad",
    [Pure, Graph_Internal, Graph_Product, AttrSizedOperandSegments,
     AllElementTypesMatch<["query", "key", "value", "cotangent"]>,
     AllShapesMatch<["query", "query_grad"]>, AllShapesMatch<["key", "key_grad"]>,
     AllShapesMatch<["value", "value_grad"]>]> {
  let summary = "The gradients of attention's query, key and value";
  let description = [{
    It computes the scores again, and stores none. `statistics` has three numbers
    for each query. A key's weight is the exponential of its score minus the
    first, times the second. The third is the product of the query's result and
    its cotangent. So each block of keys can be taken by itself.

    `attended` is the result itself, which only a GPU's library needs.

    Constraints: as for `graph.attention`; the gradients have the operands' type,
    or are f32.
  }];
  defvar Operand = StaticShapeTensorOf<[F32, BF16, F16]>;
  let arguments = (ins Operand:$query, Operand:$key, Operand:$value,
    Operand:$cotangent, StaticShapeTensorOf<[F32]>:$statistics,
    Optional<Operand>:$mask, Optional<StaticShapeTensorOf<[I64]>>:$upto,
    Optional<Operand>:$attended, F64Attr:$scale);
  let results = (outs Operand:$query_grad, Operand:$key_grad, Operand:$value_grad);
  let assemblyFormat = [{
    $query `,` $key `,` $value `by` $cotangent `with` $statistics (`mask` $mask^)?
    (`upto` $upto^)? (`attended` $attended^)? `scale` $scale attr-dict `:`
    functional-type(operands, results)
  }];
}

#endif // SUFFUSE_GRAPH_GRADIENTS_TD
