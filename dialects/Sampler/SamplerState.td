//===- SamplerState.td - What is kept from step to step -------------------===//

#ifndef SUFFUSE_SAMPLER_STATE_TD
#define SUFFUSE_SAMPLER_STATE_TD

def Sampler_StateType : TypeDef<Sampler_Dialect, "State"> {
  let mnemonic = "state";
  let summary = "a place that holds one tensor at a time";
}

def Sampler_StateOp : Sampler_Op<"state"> {
  let summary = "Declares a state, which holds `initial` until it is written";
  let description = [{
    Loops carry it from step to step, and branches pass it on. If it is written in
    guidance, each of the two branches has its own, and so has each example of a map.

    With a `name` it outlives the call: the ranks keep their parts, and only a call
    that resets the state starts from `initial`.

    Constraints: it is only read and written, always with the type of `initial`;
    one that is written in guidance or in a map is not also used outside; one with a
    name stands directly in the entry function, of a program without stages or a
    backward pass.
  }];
  let arguments = (ins Suffuse_Tensor:$initial, OptionalAttr<StrAttr>:$name);
  let results = (outs Sampler_StateType:$result);
  let assemblyFormat = "($name^)? $initial attr-dict `:` type($initial)";
}

def Sampler_ReadOp : Sampler_Op<"read"> {
  let summary = "What a state holds now";
  let arguments = (ins Sampler_StateType:$state);
  let results = (outs Suffuse_Tensor:$result);
  let assemblyFormat = "$state attr-dict `:` type($result)";
}

def Sampler_WriteOp : Sampler_Op<"write"> {
  let summary = "Replaces what a state holds";
  let arguments = (ins Suffuse_Tensor:$value, Sampler_StateType:$state);
  let assemblyFormat = "$value `into` $state attr-dict `:` type($value)";
}

def Sampler_StepCacheOp : Sampler_Op<"step_cache", [NoRegionArguments]> {
  let summary = "Skips the rest of a stack while its first block changes little";
  let description = [{
    `residual` is what the first block has added to its input, and `inputs` are that
    block's results. The body is the other blocks. It runs the first time, and
    then whenever mean |residual - r| / mean |r| exceeds `threshold`, where r is
    the residual of its last run. Otherwise each result is its input, plus what
    that run added to it.

    The cache is state. Outside a `sampler.loop` it outlives the call.

    Constraints: the inputs, what the body yields and the results have
    the same types.
  }];
  let arguments = (ins Suffuse_FloatTensor:$residual, 0DTensorOf<[F32, F64]>:$threshold,
                       Variadic<Suffuse_FloatTensor>:$inputs);
  let results = (outs Variadic<Suffuse_FloatTensor>:$results);
  let regions = (region SizedRegion<1>:$body);
  let assemblyFormat = [{
    $residual `threshold` $threshold `(` $inputs `)` attr-dict `:`
    functional-type(operands, results) $body
  }];
  let hasRegionVerifier = 1;
}

#endif // SUFFUSE_SAMPLER_STATE_TD
