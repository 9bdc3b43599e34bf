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
  let extraClassDeclaration = "void registerAttributes();";
}

def Sampler_TimesType : TypeDef<Sampler_Dialect, "Times"> {
  let mnemonic = "times";
  let summary = "the times that a loop visits, one more than its steps";
}

include "dialects/Sampler/SamplerAttrs.td"

def Sampler_Time : 1DTensorOf<[F32, BF16, F16, F64]>;

// Draws are not pure: two of them give different noise.
class Sampler_Op<string mnemonic, list<Trait> traits = []>
    : Op<Sampler_Dialect, mnemonic, traits>;

class Sampler_NoiseLike<string value>
    : OptionalTypesMatchWith<"noise has the type of " # value, value, "noise",
                             "$_self">;

def Sampler_Chi2LikeTime
    : OptionalTypesMatchWith<"chi2 has the type of time", "time", "chi2", "$_self">;

defvar Sampler_OdeByDefault =
  DefaultValuedAttr<Sampler_DenoisingType, "DenoisingType::Ode">;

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
  let description = [{
    Recorded `noise` is the scheduler's own kind of draw: normal for `edm` and
    `student_t_edm`, a position in the ladder for `iddpm`, and else uniform.
  }];
  let arguments = (ins Sampler_Scheduler:$scheduler,
                       Optional<Sampler_Time>:$noise);
  let results = (outs Sampler_Time:$result);
  let assemblyFormat =
    "$scheduler (`noise` $noise^)? attr-dict `->` type($result)";
}

def Sampler_CoefficientOp : Sampler_Op<"coefficient",
                                       [Pure, SameOperandsAndResultType]> {
  let summary = "alpha, sigma or a derivative at each time, or sigma's inverse";
  let arguments = (ins Sampler_Coefficient:$kind, Sampler_Scheduler:$scheduler,
                       Sampler_Time:$input);
  let results = (outs Sampler_Time:$result);
  let assemblyFormat = "$kind $scheduler `,` $input attr-dict `:` type($input)";
}

def Sampler_LossWeightOp : Sampler_Op<"loss_weight", [Pure]> {
  let summary = "The weight of the training loss at each time";
  let description = [{
    Constraints: the result has the time's type, and a second dimension for the
    channels if `sigma_data` is a list.
  }];
  let arguments = (ins Sampler_Scheduler:$scheduler, Sampler_Time:$time);
  let results = (outs Suffuse_FloatTensor:$result);
  let assemblyFormat = [{
    $scheduler `,` $time attr-dict `:` type($time)
    `` custom<TypeIfOther>(ref(type($time)), type($result))
  }];
  let hasVerifier = 1;
}

class Sampler_NoisingOp<string mnemonic, list<Trait> traits>
    : Sampler_Op<mnemonic, [AttrSizedOperandSegments, Sampler_Chi2LikeTime] # traits> {
  let description = [{
    Student-t noise is normal `noise` over sqrt(`chi2` / nu), with one
    chi-squared draw for each sample. Either may be recorded.

    Constraints: there is one time for each sample; only `student_t_edm` takes
    `chi2`.
  }];
  let results = (outs Suffuse_FloatTensor:$result);
  let hasVerifier = 1;
}

def Sampler_InitLatentsOp : Sampler_NoisingOp<"init_latents",
                                              [Sampler_NoiseLike<"result">]> {
  let summary = "sigma(t) * noise";
  let arguments = (ins Sampler_Scheduler:$scheduler, Sampler_Time:$time,
    Optional<Suffuse_FloatTensor>:$noise, Optional<Sampler_Time>:$chi2);
  let assemblyFormat = [{
    $scheduler `,` $time (`noise` $noise^)? (`chi2` $chi2^)? attr-dict `:`
    type($time) `->` type($result)
  }];
}

def Sampler_AddNoiseOp : Sampler_NoisingOp<"add_noise",
    [Sampler_NoiseLike<"clean">, AllTypesMatch<["clean", "result"]>]> {
  let summary = "alpha(t) * clean + sigma(t) * noise";
  let arguments = (ins Sampler_Scheduler:$scheduler, Suffuse_FloatTensor:$clean,
    Sampler_Time:$time, Optional<Suffuse_FloatTensor>:$noise,
    Optional<Sampler_Time>:$chi2);
  let assemblyFormat = [{
    $scheduler `,` $clean `,` $time (`noise` $noise^)? (`chi2` $chi2^)? attr-dict
    `:` type($clean) `,` type($time)
  }];
}

def Sampler_DenoiserOp : Sampler_Op<"denoiser",
    [Pure, AllTypesMatch<["latents", "predicted", "result"]>]> {
  let summary = "dx/dt, from what a model predicted for the latents";
  let description = [{
    This is the right-hand side of the probability-flow ODE, or the drift of the
    reverse SDE. It draws no noise.

    Constraints: there is one time for each sample.
  }];
  let arguments = (ins Sampler_Scheduler:$scheduler,
    Suffuse_FloatTensor:$latents, Sampler_Time:$time,
    Sampler_Prediction:$prediction, Suffuse_FloatTensor:$predicted,
    Sampler_OdeByDefault:$denoising_type);
  let results = (outs Suffuse_FloatTensor:$result);
  let assemblyFormat = [{
    $scheduler `,` $latents `,` $time `from` $prediction $predicted
    (`as` $denoising_type^)? attr-dict `:` type($latents) `,` type($time)
  }];
  let hasVerifier = 1;
}

def Sampler_LoopOp : Sampler_Op<"loop", [AllTypesMatch<["latents", "result"]>]> {
  let summary = "Follows a denoiser over `times`";
  let description = [{
    The body is the model: it takes the latents and the time, and yields what
    `prediction` names. The solver may call it several times in a step.

    Recorded `noise` stacks the churn's draw for each step. `states` stacks the
    latents after the steps in `time_eval`, in step order and each once. With
    either, a call cannot change the program's number of steps.

    Constraints: the body takes and yields the latents' type, and takes one time
    for each sample; loops do not nest; `noise` goes with a stochastic solver;
    `time_eval` names steps that there are, and comes with `states`; churn in
    the sigma of `vp` cannot pass 1.
  }];
  let arguments = (ins Sampler_Scheduler:$scheduler, Sampler_Solver:$solver,
    Sampler_TimesType:$times, Suffuse_FloatTensor:$latents,
    Sampler_Prediction:$prediction, Sampler_OdeByDefault:$denoising_type,
    Optional<Suffuse_FloatTensor>:$noise,
    OptionalAttr<DenseI64ArrayAttr>:$time_eval);
  let results = (outs Suffuse_FloatTensor:$result,
                      Optional<Suffuse_FloatTensor>:$states);
  let regions = (region SizedRegion<1>:$body);
  let assemblyFormat = [{
    $scheduler `,` $solver `over` $times `from` $latents
    (`noise` $noise^ `:` type($noise))? `predicts` $prediction
    (`as` $denoising_type^)? (`time_eval` $time_eval^)? attr-dict `:`
    type($latents) (`->` type($states)^)? $body
  }];
  let extraClassDeclaration = [{
    /// The steps of `time_eval`, in order and each once.
    Dims getKeptSteps();
  }];
  let hasVerifier = 1;
  let hasRegionVerifier = 1;
}

def Sampler_FlowStepOp : Sampler_Op<"flow_step", [AttrSizedOperandSegments,
    DeclareOpInterfaceMethods<InferTypeOpInterface>]> {
  let summary = "One step of a flow, and the log-probability of its result";
  let description = [{
    Each sample steps from the position of its `timestep` in `timesteps`, or from
    the second if there are several. Its `log_prob` is NaN if there is none, or if
    the sigmas rise there. With `prev_sample`, that is scored and nothing is
    drawn. All results are f32; docs/sampling.md defines them.

    Constraints: there is one more sigma than timesteps; there is one timestep
    for each sample, or one of rank 0; the sample has at least two dimensions,
    and the other fields have its shape; `noise` and `prev_sample` exclude each
    other.
  }];
  let arguments = (ins Sampler_SdeType:$sde_type, Sampler_Time:$sigmas,
    1DTensorOf<[F32, BF16, F16, F64, I32, I64]>:$timesteps,
    TensorRankOf<[F32, BF16, F16, F64, I32, I64], [0, 1]>:$timestep,
    Suffuse_FloatTensor:$sample, Suffuse_FloatTensor:$model_output,
    Optional<Suffuse_FloatTensor>:$noise, Optional<Suffuse_FloatTensor>:$given);
  let results = (outs F32Tensor:$prev_sample, F32Tensor:$log_prob,
    F32Tensor:$prev_sample_mean, F32Tensor:$std_dev_t, F32Tensor:$sqrt_neg_dt,
    F32Tensor:$sigma, F32Tensor:$sigma_max, F32Tensor:$grad_model_output);
  let assemblyFormat = [{
    $sde_type `over` $sigmas `,` $timesteps `at` $timestep `from` $sample `,`
    $model_output (`noise` $noise^)? (`prev_sample` $given^)? attr-dict `:`
    type(operands)
  }];
  let hasVerifier = 1;
}

def Sampler_YieldOp : Sampler_Op<"yield",
                                 [Pure, Terminator, HasParent<"LoopOp">]> {
  let summary = "Gives the model's prediction to the solver";
  let arguments = (ins Suffuse_FloatTensor:$prediction);
  let assemblyFormat = "$prediction attr-dict `:` type($prediction)";
}

#endif // SUFFUSE_SAMPLER_TD
