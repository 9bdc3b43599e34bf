//===- Sampler.td - Schedulers, solvers and the sampling loop -------------===//

#ifndef SUFFUSE_SAMPLER_TD
#define SUFFUSE_SAMPLER_TD

include "dialects/Graph/GraphBase.td"
include "dialects/Sampler/SamplerEnums.td"
include "mlir/IR/AttrTypeBase.td"

def Sampler_Dialect : Dialect {
  let name = "sampler";
  let cppNamespace = "::suffuse::sampler";
  let summary = "Diffusion sampling, as written for one device";
  let description = [{
    The user's program comes in with these ops around a model in `graph` ops.
    They settle the forward process x = alpha(t) * x0 + sigma(t) * noise, the
    times to visit and the solver. They say nothing of meshes, and the `expand`
    phase replaces them all with `graph` ops.

    Dimension 0 is the batch, and a time is a vector with one entry for each
    sample. An op that needs noise draws it, unless given recorded `noise`.
  }];
  let useDefaultAttributePrinterParser = 1;
  let useDefaultTypePrinterParser = 1;
}

def Sampler_TimesType : TypeDef<Sampler_Dialect, "Times"> {
  let mnemonic = "times";
  let summary = "the times that a loop visits, one more than its steps";
}

// An attribute with real parameters, of which any may be left out.
class Sampler_Attr<string name, string attrMnemonic>
    : AttrDef<Sampler_Dialect, name> {
  let mnemonic = attrMnemonic;
  let assemblyFormat = "`<` struct(params) `>`";
  let genVerifyDecl = 1;
}

class Sampler_Real<string value> : DefaultValuedParameter<"Real", value> {
  let parser = "parseReal($_parser)";
  let printer = "printReal($_printer, $_self)";
}

def Sampler_EdmAttr : Sampler_Attr<"Edm", "edm"> {
  let summary = "The scheduler of Karras et al. (2022): alpha = 1, sigma = t";
  let description = [{
    Constraints: 0 < `sigma_min` <= `sigma_max`; `rho` and `sigma_data` are
    positive; `p_std` is not negative.
  }];
  let parameters = (ins Sampler_Real<"0.002">:$sigma_min,
    Sampler_Real<"80.0">:$sigma_max, Sampler_Real<"7.0">:$rho,
    Sampler_Real<"0.5">:$sigma_data, Sampler_Real<"-1.2">:$p_mean,
    Sampler_Real<"1.2">:$p_std);
}

def Sampler_EulerAttr : AttrDef<Sampler_Dialect, "Euler"> {
  let mnemonic = "euler";
  let summary = "The first-order solver";
}

def Sampler_HeunAttr : Sampler_Attr<"Heun", "heun"> {
  let summary = "The second-order solver";
  let description = [{
    It calls the model again at the fraction `alpha` of the step. A step that
    ends at time 0 is Euler's, and makes no second call.

    Constraints: 0 < `alpha` <= 1.
  }];
  let parameters = (ins Sampler_Real<"1.0">:$alpha);
}

def Sampler_Scheduler : AnyAttrOf<[Sampler_EdmAttr], "a scheduler">;
def Sampler_Solver : AnyAttrOf<[Sampler_EulerAttr, Sampler_HeunAttr], "a solver">;
def Sampler_Time : 1DTensorOf<[F32, BF16, F16, F64]>;

// Draws are not pure: two of them give different noise.
class Sampler_Op<string mnemonic, list<Trait> traits = []>
    : Op<Sampler_Dialect, mnemonic, traits>;

class Sampler_NoiseLike<string value>
    : OptionalTypesMatchWith<"noise has the type of " # value, value, "noise",
                             "$_self">;

def Sampler_TimestepsOp : Sampler_Op<"timesteps", [Pure]> {
  let summary = "A scheduler's times, and then 0";
  let description = [{
    `steps` is the default, which each call may replace.

    Constraints: `steps` is from 1 to a million.
  }];
  let arguments = (ins Sampler_Scheduler:$scheduler, I64Attr:$steps);
  let results = (outs Sampler_TimesType:$result);
  let assemblyFormat = "$scheduler `steps` $steps attr-dict";
  let hasVerifier = 1;
}

def Sampler_GivenTimesOp : Sampler_Op<"given_times", [Pure]> {
  let summary = "Times taken from a tensor, with no 0 added";
  let description = "Constraints: there are at least two; it stands outside the loop.";
  let arguments = (ins Sampler_Time:$values);
  let results = (outs Sampler_TimesType:$result);
  let assemblyFormat = "$values attr-dict `:` type($values)";
  let hasVerifier = 1;
}

def Sampler_FirstTimeOp : Sampler_Op<"first_time", [Pure]> {
  let summary = "The time at which a loop starts, for each sample";
  let arguments = (ins Sampler_TimesType:$times);
  let results = (outs Sampler_Time:$result);
  let assemblyFormat = "$times attr-dict `:` type($result)";
}

def Sampler_NoiseOp : Sampler_Op<"noise"> {
  let summary = "Draws noise that is the same on every mesh";
  let description = [{
    Each draw of the program has a stream of its own, and a draw inside the loop
    is new at each step.
  }];
  let arguments = (ins Graph_Distribution:$distribution);
  let results = (outs Suffuse_FloatTensor:$result);
  let assemblyFormat = "$distribution attr-dict `:` type($result)";
}

def Sampler_SampleTimeOp : Sampler_Op<"sample_time",
                                      [Sampler_NoiseLike<"result">]> {
  let summary = "Draws a training time for each sample";
  let arguments = (ins Sampler_Scheduler:$scheduler,
                       Optional<Sampler_Time>:$noise);
  let results = (outs Sampler_Time:$result);
  let assemblyFormat =
    "$scheduler (`noise` $noise^)? attr-dict `->` type($result)";
}

def Sampler_LossWeightOp : Sampler_Op<"loss_weight",
                                      [Pure, SameOperandsAndResultType]> {
  let summary = "The weight of the training loss at each time";
  let arguments = (ins Sampler_Scheduler:$scheduler, Sampler_Time:$time);
  let results = (outs Sampler_Time:$result);
  let assemblyFormat = "$scheduler `,` $time attr-dict `:` type($time)";
}

def Sampler_InitLatentsOp : Sampler_Op<"init_latents",
                                       [Sampler_NoiseLike<"result">]> {
  let summary = "sigma(t) * noise";
  let description = "Constraints: there is one time for each sample.";
  let arguments = (ins Sampler_Scheduler:$scheduler, Sampler_Time:$time,
                       Optional<Suffuse_FloatTensor>:$noise);
  let results = (outs Suffuse_FloatTensor:$result);
  let assemblyFormat = [{
    $scheduler `,` $time (`noise` $noise^)? attr-dict `:` type($time) `->`
    type($result)
  }];
  let hasVerifier = 1;
}

def Sampler_AddNoiseOp : Sampler_Op<"add_noise",
    [Sampler_NoiseLike<"clean">, AllTypesMatch<["clean", "result"]>]> {
  let summary = "alpha(t) * clean + sigma(t) * noise";
  let description = "Constraints: there is one time for each sample.";
  let arguments = (ins Sampler_Scheduler:$scheduler, Suffuse_FloatTensor:$clean,
    Sampler_Time:$time, Optional<Suffuse_FloatTensor>:$noise);
  let results = (outs Suffuse_FloatTensor:$result);
  let assemblyFormat = [{
    $scheduler `,` $clean `,` $time (`noise` $noise^)? attr-dict `:`
    type($clean) `,` type($time)
  }];
  let hasVerifier = 1;
}

def Sampler_LoopOp : Sampler_Op<"loop", [AllTypesMatch<["latents", "result"]>]> {
  let summary = "Solves the probability-flow ODE over `times`";
  let description = [{
    The body is the model: it takes the latents and the time, and yields what
    `prediction` names. The solver may call it several times in a step.

    Constraints: the body takes and yields the latents' type, and takes one time
    for each sample; loops do not nest.
  }];
  let arguments = (ins Sampler_Scheduler:$scheduler, Sampler_Solver:$solver,
    Sampler_TimesType:$times, Suffuse_FloatTensor:$latents,
    Sampler_Prediction:$prediction);
  let results = (outs Suffuse_FloatTensor:$result);
  let regions = (region SizedRegion<1>:$body);
  let assemblyFormat = [{
    $scheduler `,` $solver `over` $times `from` $latents `predicts` $prediction
    attr-dict `:` type($latents) $body
  }];
  let hasRegionVerifier = 1;
}

def Sampler_YieldOp : Sampler_Op<"yield",
                                 [Pure, Terminator, HasParent<"LoopOp">]> {
  let summary = "Gives the model's prediction to the solver";
  let arguments = (ins Suffuse_FloatTensor:$prediction);
  let assemblyFormat = "$prediction attr-dict `:` type($prediction)";
}

#endif // SUFFUSE_SAMPLER_TD
