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
    times to visit and the solver. Only maps and guidance may name mesh axes. The
    `expand` phase replaces them all with `graph` ops.

    Dimension 0 is the batch, and a time is a vector with one entry for each
    sample. An op that needs noise draws it, unless given recorded `noise`.

    `seeds` has a row (s, k) for each sample, which then draws what sample k of a
    call with the seed s does, wherever it stands. A sample whose k is negative
    draws as without `seeds`.
  }];
  let dependentDialects = ["::suffuse::graph::GraphDialect"];
  let useDefaultAttributePrinterParser = 1;
  let useDefaultTypePrinterParser = 1;
  let extraClassDeclaration = "void registerAttributes();";
}

def Sampler_TimesType : TypeDef<Sampler_Dialect, "Times"> {
  let mnemonic = "times";
  let summary = "the times that a loop visits, one more than its steps";
}

include "dialects/Sampler/SamplerAttrs.td"

def Sampler_PredictionAttr
    : EnumAttr<Sampler_Dialect, Sampler_Prediction, "prediction">;
def Sampler_DenoisingTypeAttr
    : EnumAttr<Sampler_Dialect, Sampler_DenoisingType, "denoising_type">;
def Sampler_CoefficientAttr
    : EnumAttr<Sampler_Dialect, Sampler_Coefficient, "coefficient">;
def Sampler_SchedulePartAttr
    : EnumAttr<Sampler_Dialect, Sampler_SchedulePart, "schedule_part">;

def Sampler_Time : 1DTensorOf<[F32, BF16, F16, F64]>;

def Sampler_Seeds : 2DTensorOf<[I64]>;
// The first stochastic step, and the one after the last.
def Sampler_Window : 1DTensorOf<[I32, I64]>;

// Draws are not pure: two of them give different noise.
class Sampler_Op<string mnemonic, list<Trait> traits = []>
    : Op<Sampler_Dialect, mnemonic, traits>;

class Sampler_NoiseLike<string value>
    : OptionalTypesMatchWith<"noise has the type of " # value, value, "noise",
                             "$_self">;

def Sampler_Chi2LikeTime
    : OptionalTypesMatchWith<"chi2 has the type of time", "time", "chi2", "$_self">;

defvar Sampler_OdeByDefault =
  DefaultValuedAttr<Sampler_DenoisingTypeAttr, "DenoisingType::Ode">;

def Sampler_TimestepsOp : Sampler_Op<"timesteps", [Pure]> {
  let summary = "A scheduler's times, and then 0";
  let description = [{
    `steps` is the default, which each call may replace. A flow-matching
    scheduler may be given `sigmas` to shift, which fix their number.

    Constraints: `steps` is from 1 to a million, or to as many as the scheduler
    has; there is one of `sigmas` for each step.
  }];
  let arguments = (ins Sampler_AnyScheduler:$scheduler, I64Attr:$steps,
                       Optional<Sampler_Time>:$sigmas);
  let results = (outs Sampler_TimesType:$result);
  let assemblyFormat = [{
    $scheduler `steps` $steps (`sigmas` $sigmas^ `:` type($sigmas))? attr-dict
  }];
  let hasVerifier = 1;
}

def Sampler_GivenTimesOp : Sampler_Op<"given_times", [Pure]> {
  let summary = "Times taken from a tensor, with no 0 added";
  let description = [{
    To a flow-matching scheduler they are the sigmas, already shifted. A call
    fails if they rise.

    Constraints: there are at least two; it stands outside the loop.
  }];
  let arguments = (ins Sampler_Time:$values);
  let results = (outs Sampler_TimesType:$result);
  let assemblyFormat = "$values attr-dict `:` type($values)";
  let hasVerifier = 1;
}

def Sampler_TabulatedTimesOp : Sampler_Op<"tabulated_times", [Pure]> {
  let summary = "The times of a tabulated scheduler, with its coefficients";
  let description = [{
    `steps` is the default. A call may take the steps and the start of any of
    `runs`, and fails with a list of them otherwise.

    It may also bring a run of its own in `given`: the steps, the start,
    `init_noise_sigma`, the rows one after another, and any padding. With 0 steps
    that is no run.

    Constraints: a run has a row for each call from its start on, and at least
    one; no two runs have the same steps and start; one has the default steps; it
    stands outside the loop.
  }];
  let arguments = (ins Sampler_TabulatedAttr:$scheduler, I64Attr:$steps,
    TypedArrayAttrBase<Sampler_RunAttr, "array of runs">:$runs,
    Optional<1DTensorOf<[F64]>>:$given);
  let results = (outs Sampler_TimesType:$result);
  let assemblyFormat = [{
    qualified($scheduler) `steps` $steps `runs` $runs
    (`given` $given^ `:` type($given))? attr-dict
  }];
  let hasVerifier = 1;
}

def Sampler_FirstTimeOp : Sampler_Op<"first_time", [Pure]> {
  let summary = "The time at which a loop starts, for each sample";
  let arguments = (ins Sampler_TimesType:$times);
  let results = (outs Sampler_Time:$result);
  let assemblyFormat = "$times attr-dict `:` type($result)";
  let hasVerifier = 1;
}

def Sampler_ScheduleOp : Sampler_Op<"schedule", [Pure]> {
  let summary = "The timesteps or the sigmas of a loop, or its first deviation";
  let description = [{
    There is an entry for each step and one for the end, of which the result has
    the first. Any further entries are 0.

    Constraints: `init_noise_sigma` has rank 0 and the others rank 1; the times
    suit the scheduler; DDIM and DDPM have no sigmas; a tabulated scheduler has
    only `init_noise_sigma`.
  }];
  let arguments = (ins Sampler_SchedulePartAttr:$part, Sampler_AnyScheduler:$scheduler,
                       Sampler_TimesType:$times);
  let results = (outs Suffuse_FloatTensor:$result);
  let assemblyFormat = "$part $scheduler `,` $times attr-dict `:` type($result)";
  let hasVerifier = 1;
}

def Sampler_NoiseOp : Sampler_Op<"noise"> {
  let summary = "Draws noise that is the same on every mesh";
  let description = [{
    Each draw of the program has a stream of its own, and a draw inside the loop
    is new at each step.

    Constraints: `seeds` has a row of two for each sample.
  }];
  let arguments = (ins Graph_DistributionAttr:$distribution,
                       Optional<Sampler_Seeds>:$seeds);
  let results = (outs Suffuse_FloatTensor:$result);
  let assemblyFormat = [{
    $distribution (`seeds` $seeds^ `:` type($seeds))? attr-dict `:` type($result)
  }];
  let hasVerifier = 1;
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
  let summary = "Gives alpha, sigma or a derivative, or sigma's inverse";
  let arguments = (ins Sampler_CoefficientAttr:$kind, Sampler_Scheduler:$scheduler,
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
  let summary = "Gives sigma(t) * noise";
  let arguments = (ins Sampler_Scheduler:$scheduler, Sampler_Time:$time,
    Optional<Suffuse_FloatTensor>:$noise, Optional<Sampler_Time>:$chi2,
    Optional<Sampler_Seeds>:$seeds);
  let assemblyFormat = [{
    $scheduler `,` $time (`noise` $noise^)? (`chi2` $chi2^)?
    (`seeds` $seeds^ `:` type($seeds))? attr-dict `:` type($time) `->` type($result)
  }];
}

def Sampler_AddNoiseOp : Sampler_NoisingOp<"add_noise",
    [Sampler_NoiseLike<"clean">, AllTypesMatch<["clean", "result"]>]> {
  let summary = "Gives alpha(t) * clean + sigma(t) * noise";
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
  let summary = "Gives dx/dt, from what a model predicted for the latents";
  let description = [{
    This is the right-hand side of the probability-flow ODE, or the drift of the
    reverse SDE. It draws no noise.

    Constraints: there is one time for each sample.
  }];
  let arguments = (ins Sampler_Scheduler:$scheduler,
    Suffuse_FloatTensor:$latents, Sampler_Time:$time,
    Sampler_PredictionAttr:$prediction, Suffuse_FloatTensor:$predicted,
    Sampler_OdeByDefault:$denoising_type);
  let results = (outs Suffuse_FloatTensor:$result);
  let assemblyFormat = [{
    $scheduler `,` $latents `,` $time `from` $prediction $predicted
    (`as` $denoising_type^)? attr-dict `:` type($latents) `,` type($time)
  }];
  let hasVerifier = 1;
}

def Sampler_LoopOp : Sampler_Op<"loop",
    [AttrSizedOperandSegments, AllTypesMatch<["latents", "result"]>]> {
  let summary = "Takes latents through `times`";
  let description = [{
    The body is the model: it takes the latents and the time, and yields what
    `prediction` or diffusers' config names. The solver may call it several times
    in a step. Steps before `start` are skipped. Recorded `noise` stacks a draw
    for each step, or those of each call of a tabulated scheduler. Steps from `stop`
    on are skipped too. `after`, if it is there, takes the latents after each step
    and yields what the next starts from. With `previews`, the caller is shown
    those. `seeds` serves the solver, and each draw of the body whose
    first extent is a multiple of the batch size.

    In a rollout, `noise_level` replaces the solver's. With `window` [a, b], only
    the steps from a to before b are stochastic. The others are Euler's, with a
    log-probability of 0. A call fails if the level is negative, or unless
    0 <= a <= b.

    The first of `kept` is `[batch, slots, ...]`. It has the latents after the
    steps in `time_eval`, in step order and each once, or else before the first
    step and after each. A rollout, whose solver is a flow step, may then keep
    `[batch, slots - 1]` log-probabilities. A slot that no step fills is 0.

    Constraints: the body takes and yields the latents' type, and takes one time
    for each sample, or two under `own_step`; loops do not nest; a linear-Gaussian
    scheduler has a solver, and a prediction unless that is `own_step`; any
    other has neither, except a flow step under flow matching; the times suit
    the scheduler; `noise` goes with a step that draws; `time_eval` names steps
    that there are; churn in the sigma of `vp` cannot pass 1; `seeds` has a row of
    two for each sample; only a rollout has a `noise_level` or a `window`, which
    has two entries, and it has no `after`; a loop in a map has no `previews`.
  }];
  let arguments = (ins Sampler_AnyScheduler:$scheduler,
    OptionalAttr<Sampler_Solver>:$solver, Sampler_TimesType:$times,
    Suffuse_FloatTensor:$latents, Optional<0DTensorOf<[I32, I64]>>:$start,
    OptionalAttr<Sampler_PredictionAttr>:$prediction,
    Sampler_OdeByDefault:$denoising_type, Optional<Suffuse_FloatTensor>:$noise,
    Optional<Sampler_Seeds>:$seeds, Optional<0DTensorOf<[F32, F64]>>:$noise_level,
    Optional<Sampler_Window>:$window, Optional<0DTensorOf<[I32, I64]>>:$stop,
    OptionalAttr<DenseI64ArrayAttr>:$time_eval, UnitAttr:$previews);
  let results = (outs Suffuse_FloatTensor:$result,
                      Variadic<Suffuse_FloatTensor>:$kept);
  let regions = (region SizedRegion<1>:$body, VariadicRegion<SizedRegion<1>>:$after);
  let assemblyFormat = [{
    $scheduler (`,` $solver^)? `over` $times `from` $latents
    (`start` $start^ `:` type($start))? (`stop` $stop^ `:` type($stop))?
    (`noise` $noise^ `:` type($noise))?
    (`seeds` $seeds^ `:` type($seeds))?
    (`noise_level` $noise_level^ `:` type($noise_level))?
    (`window` $window^ `:` type($window))?
    (`predicts` $prediction^)? (`as` $denoising_type^)?
    (`time_eval` $time_eval^)? (`previews` $previews^)? attr-dict `:` type($latents)
    (`->` type($kept)^)? $body (`after` $after^)?
  }];
  let extraClassDeclaration = [{
    /// The steps of `time_eval`, in order and each once.
    Dims getKeptSteps();
    bool isRollout();
    /// These two are null unless they are kept.
    Value getStates() { return getKept().empty() ? Value() : getKept()[0]; }
    Value getLogProbs() { return getKept().size() < 2 ? Value() : getKept()[1]; }
  }];
  let hasVerifier = 1;
  let hasRegionVerifier = 1;
}

def Sampler_StepOp : Sampler_Op<"step", [Pure]> {
  let summary = "The index of the loop's current step, and the number of steps";
  let description = "Constraints: it stands in a `sampler.loop`, once calls are inlined.";
  let results = (outs 0DTensorOf<[I64]>:$index, 0DTensorOf<[I64]>:$count);
  let assemblyFormat = "attr-dict `:` type(results)";
}

def Sampler_GuidanceOp : Sampler_Op<"guidance", [AttrSizedOperandSegments]> {
  let summary = "Classifier-free guidance";
  let description = [{
    Runs the body on `uncond` and on `cond` as one batch, or one on each rank of
    `axis`, and gives u + scale * (c - u). `rescale` is the share of the way by
    which each sample's deviation then goes back to that of c. Without a `scale`,
    the result is u and c, stacked. If `when` is false, the body runs on `cond`
    alone, and c stands for u too.

    Constraints: `uncond`, `cond` and the body's arguments have the same types;
    the body yields that of c; `scale` and `rescale` have rank 0 or an entry for
    each sample; `rescale` needs a `scale`.
  }];
  defvar Factor = TensorRankOf<[F32, BF16, F16, F64], [0, 1]>;
  let arguments = (ins Variadic<Suffuse_Tensor>:$uncond,
    Variadic<Suffuse_Tensor>:$cond, Optional<Factor>:$scale, Optional<Factor>:$rescale,
    Optional<0DTensorOf<[I1]>>:$when,
    OptionalAttr<StrAttr>:$axis);
  let results = (outs Suffuse_FloatTensor:$result);
  let regions = (region SizedRegion<1>:$body);
  let assemblyFormat = [{
    `(` $uncond `)` `,` `(` $cond `)` (`scale` $scale^)? (`rescale` $rescale^)?
    (`when` $when^ `of` type($when))? (`over` $axis^)? attr-dict `:`
    `(` type($uncond) `)` `,` `(` type($cond) `)` (`,` type($scale)^)?
    (`,` type($rescale)^)? `->` type($result) $body
  }];
  let hasRegionVerifier = 1;
}

def Sampler_MapOp : Sampler_Op<"map"> {
  let summary = "Applies its body to each example of a batch";
  let description = [{
    The body takes an example's index and its part of each input, and yields its
    part of each result. It may use values from outside, which all examples
    share. Each position along `axes` takes one run of examples, and works
    through it in micro-batches of at most `batch_size`.

    If they are `interleaved`, all micro-batches are under way at once, as a
    pipeline needs: they share each loop in the body, and memory follows the batch.

    Constraints: inputs and results have one leading extent, and the body's types
    are theirs without it; there is a result; `batch_size` is positive; it stands
    in no other map, and in no guidance.
  }];
  let arguments = (ins Variadic<Suffuse_Tensor>:$inputs,
    DefaultValuedAttr<I64Attr, "1">:$batch_size,
    DefaultValuedAttr<StrArrayAttr, "{}">:$axes, UnitAttr:$interleaved);
  let results = (outs Variadic<Suffuse_Tensor>:$results);
  let regions = (region SizedRegion<1>:$body);
  let assemblyFormat = [{
    `(` $inputs `)` (`batch_size` $batch_size^)? (`over` $axes^)?
    (`interleaved` $interleaved^)? attr-dict `:` functional-type($inputs, $results)
    $body
  }];
  let extraClassDeclaration = [{
    int64_t countExamples() { return shapeOf(getResult(0))[0]; }
    BlockArgument getIndex() { return getBody().getArgument(0); }
  }];
  let hasRegionVerifier = 1;
}

def Sampler_FlowStepOp : Sampler_Op<"flow_step", [AttrSizedOperandSegments,
    DeclareOpInterfaceMethods<InferTypeOpInterface>]> {
  let summary = "One step of a flow, and the log-probability of its result";
  let description = [{
    Each sample steps from the entry of `timesteps` that is nearest to its
    `timestep`, or from the second if there are several. A call fails if that is
    further away than a millionth of the largest, or if the sigmas rise. With
    `prev_sample`, that is scored and nothing is drawn. `noise_level` and `window`
    are as in a loop. All results are f32; docs/rl.md defines them.

    Constraints: there is one more sigma than timesteps; `timestep` and
    `noise_level` have rank 0 or an entry for each sample; the sample has at least
    two dimensions, and the other fields have its shape; `noise` and `prev_sample`
    exclude each other; `window` has two entries.
  }];
  let arguments = (ins Sampler_SdeType:$sde_type, Sampler_Time:$sigmas,
    1DTensorOf<[F32, BF16, F16, F64, I32, I64]>:$timesteps,
    TensorRankOf<[F32, BF16, F16, F64, I32, I64], [0, 1]>:$timestep,
    Suffuse_FloatTensor:$sample, Suffuse_FloatTensor:$model_output,
    Optional<Suffuse_FloatTensor>:$noise, Optional<Suffuse_FloatTensor>:$given,
    Optional<TensorRankOf<[F32, F64], [0, 1]>>:$noise_level,
    Optional<Sampler_Window>:$window);
  let results = (outs F32Tensor:$prev_sample, F32Tensor:$log_prob,
    F32Tensor:$prev_sample_mean, F32Tensor:$std_dev_t, F32Tensor:$sqrt_neg_dt,
    F32Tensor:$sigma, F32Tensor:$sigma_max, F32Tensor:$grad_model_output,
    F32Tensor:$grad_mean, F32Tensor:$mean_of_sample, F32Tensor:$mean_of_velocity);
  let assemblyFormat = [{
    $sde_type `over` $sigmas `,` $timesteps `at` $timestep `from` $sample `,`
    $model_output (`noise` $noise^)? (`prev_sample` $given^)?
    (`noise_level` $noise_level^)? (`window` $window^)? attr-dict `:` type(operands)
  }];
  let hasVerifier = 1;
}

include "dialects/Sampler/SamplerState.td"

def Sampler_YieldOp : Sampler_Op<"yield",
    [Pure, Terminator, ParentOneOf<["LoopOp", "GuidanceOp", "MapOp", "StepCacheOp"]>]> {
  let summary = "Ends a region";
  let arguments = (ins Variadic<Suffuse_Tensor>:$values);
  let assemblyFormat = "$values attr-dict `:` type($values)";
}

#endif // SUFFUSE_SAMPLER_TD
