//===- Grad.td - Gradients, as a program asks for them --------------------===//

#ifndef SUFFUSE_GRAD_TD
#define SUFFUSE_GRAD_TD

include "dialects/Graph/GraphBase.td"

def Grad_Dialect : Dialect {
  let name = "grad";
  let cppNamespace = "::suffuse::grad";
  let summary = "First derivatives, in reverse mode";
  let description = [{
    A program asks for gradients with `grad.vjp`, and the `expand` phase writes
    them as `graph` ops. So layouts are inferred over both passes together.

    The entry function may mark arguments and results `grad.backward`. They then
    belong to a second call, the backward pass, which reads what the first call
    has saved on its ranks. No other result may depend on such an argument.
  }];
}

class Grad_Op<string mnemonic, list<Trait> traits = []>
    : Op<Grad_Dialect, mnemonic, traits>;

defvar Floats = Variadic<Suffuse_FloatTensor>;

def Grad_VjpOp : Grad_Op<"vjp", [Pure, AttrSizedOperandSegments,
    RangedTypesMatchWith<"each output has a cotangent of its type",
                         "outputs", "cotangents", "$_self">,
    RangedTypesMatchWith<"each input has a gradient of its type",
                         "inputs", "gradients", "$_self">]> {
  let summary = "The product of cotangents and a Jacobian";
  let description = [{
    Gives the gradient of the sum of `outputs` times `cotangents`, for each of
    `inputs`. These may be any earlier values, and one that no output depends on
    gets zeros. An output whose element of `present` is false counts as unused,
    so that an infinite derivative of it makes no NaN.

    Constraints: `present` has an element for each output; no loop, guidance,
    map, stage or other `grad.vjp` lies between an input and an output.
  }];
  let arguments = (ins Floats:$outputs, Floats:$cotangents, Floats:$inputs,
                       Optional<1DTensorOf<[I1]>>:$present);
  let results = (outs Floats:$gradients);
  let assemblyFormat = [{
    `(` $outputs `:` type($outputs) `)` `by` `(` $cotangents `)`
    `for` `(` $inputs `:` type($inputs) `)`
    (`if` $present^ `:` type($present))? attr-dict
  }];
  let hasVerifier = 1;
}

class Grad_IdentityOp<string mnemonic>
    : Grad_Op<mnemonic, [Pure, SameOperandsAndResultType]> {
  let results = (outs Suffuse_FloatTensor:$result);
}

def Grad_DetachOp : Grad_IdentityOp<"detach"> {
  let summary = "Its operand, to which no gradient passes";
  let arguments = (ins Suffuse_FloatTensor:$input);
  let assemblyFormat = "$input attr-dict `:` type($input)";
}

def Grad_CheckpointOp : Grad_IdentityOp<"checkpoint"> {
  let summary = "Its operand, at the edge of what is computed again";
  let description = [{
    What is computed from it, up to a checkpoint that is an `end`, is not saved
    for the backward pass but computed again there.
  }];
  let arguments = (ins Suffuse_FloatTensor:$input, UnitAttr:$end);
  let assemblyFormat = "(`end` $end^)? $input attr-dict `:` type($input)";
}

def Grad_CustomOp : Grad_Op<"custom",
    [RecursiveMemoryEffects, AttrSizedOperandSegments,
     RangedTypesMatchWith<"each value has a result of its type",
                          "values", "results", "$_self">]> {
  let summary = "Values with a derivative of their own";
  let description = [{
    The results are `values`, but gradients pass from them to `inputs` alone. The
    body takes a cotangent for each result, and yields a gradient for each input.

    Constraints: those have the types of the results and of the inputs.
  }];
  let arguments = (ins Floats:$values, Floats:$inputs);
  let results = (outs Floats:$results);
  let regions = (region SizedRegion<1>:$body);
  let assemblyFormat = [{
    `(` $values `:` type($values) `)` `from` `(` $inputs `:` type($inputs) `)`
    attr-dict-with-keyword $body
  }];
  let hasRegionVerifier = 1;
}

def Grad_YieldOp : Grad_Op<"yield", [Pure, Terminator, HasParent<"CustomOp">]> {
  let summary = "Ends a custom derivative";
  let arguments = (ins Floats:$values);
  let assemblyFormat = "$values attr-dict `:` type($values)";
}

def Grad_ConvTransposeOp : Grad_Op<"conv_transpose",
    [Pure, SameOperandsAndResultElementType]> {
  let summary = "The gradient of a convolution's input, plus a bias";
  let description = [{
    The filter and the attributes are those of a `graph.conv` from the result to
    the input. It becomes one plain convolution for each phase of the stride.

    Constraints: as for that convolution, whose padding after its input follows
    from the shapes; the bias has an element for each channel of the result.
  }];
  defvar Operand = StaticShapeTensorOf<[F32, BF16, F16]>;
  let arguments = (ins Operand:$input, Operand:$filter, Optional<Operand>:$bias,
    DenseI64ArrayAttr:$strides, DenseI64ArrayAttr:$dilations,
    DenseI64ArrayAttr:$pad_low);
  let results = (outs Operand:$result);
  let assemblyFormat = [{
    $input `,` $filter (`bias` $bias^)? `stride` $strides `dilation` $dilations
    `pad` $pad_low attr-dict `:` functional-type(operands, results)
  }];
  let hasVerifier = 1;
}

#endif // SUFFUSE_GRAD_TD
