//===- SamplerAttrs.td - The schedulers and the solvers -------------------===//
//
// docs/sampling.md gives their formulas.
//
//===----------------------------------------------------------------------===//

#ifndef SUFFUSE_SAMPLER_ATTRS_TD
#define SUFFUSE_SAMPLER_ATTRS_TD

// An attribute with named parameters, of which those with a default may be left
// out.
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

class Sampler_PerChannel<string value>
    : DefaultValuedParameter<"PerChannel", value> {
  let parser = "parsePerChannel($_parser)";
  let printer = "printPerChannel($_printer, $_self)";
}

class Sampler_Count<string value> : DefaultValuedParameter<"int64_t", value>;

//===----------------------------------------------------------------------===//
// Schedulers
//===----------------------------------------------------------------------===//

defvar Sampler_Karras = (ins Sampler_Real<"0.002">:$sigma_min,
  Sampler_Real<"80.0">:$sigma_max, Sampler_Real<"7.0">:$rho,
  Sampler_PerChannel<"0.5">:$sigma_data);
defvar Sampler_LogNormal = (ins Sampler_Real<"-1.2">:$P_mean,
  Sampler_Real<"1.2">:$P_std);

def Sampler_EdmAttr : Sampler_Attr<"Edm", "edm"> {
  let summary = "The scheduler of Karras et al. (2022): alpha = 1, sigma = t";
  let description = [{
    `sigma_data` is a number, or a list with one for each channel. `P_mean` and
    `P_std` may also be written in lower case.

    Constraints: 0 < `sigma_min` <= `sigma_max`; `rho` and `sigma_data` are
    positive; `P_std` is not negative.
  }];
  let parameters = !con(Sampler_Karras, Sampler_LogNormal);
  let assemblyFormat = ?;
  let hasCustomAssemblyFormat = 1;
}

def Sampler_EdmLogUniformAttr : Sampler_Attr<"EdmLogUniform", "edm_log_uniform"> {
  let summary = "EDM, with training times that are uniform in log(sigma)";
  let description = "Constraints: as for `edm`.";
  let parameters = Sampler_Karras;
}

def Sampler_StudentTEdmAttr : Sampler_Attr<"StudentTEdm", "student_t_edm"> {
  let summary = "EDM, with Student-t noise of `nu` degrees of freedom";
  let description = "Constraints: as for `edm`; `nu` exceeds 2.";
  let parameters = !con(Sampler_Karras, Sampler_LogNormal,
                        (ins Sampler_Real<"10.0">:$nu));
}

def Sampler_VeAttr : Sampler_Attr<"Ve", "ve"> {
  let summary = "Variance exploding: alpha = 1, sigma = sqrt(t)";
  let description = "Constraints: 0 < `sigma_min` <= `sigma_max`.";
  let parameters = (ins Sampler_Real<"0.02">:$sigma_min,
    Sampler_Real<"100.0">:$sigma_max);
}

def Sampler_VpAttr : Sampler_Attr<"Vp", "vp"> {
  let summary = "Variance preserving: alpha^2 + sigma^2 = 1";
  let description = [{
    Constraints: `beta_min` is not negative; `beta_d` is positive;
    0 < `epsilon_s` <= `t_max`.
  }];
  let parameters = (ins Sampler_Real<"0.1">:$beta_min,
    Sampler_Real<"19.1">:$beta_d, Sampler_Real<"0.001">:$epsilon_s,
    Sampler_Real<"1.0">:$t_max);
}

def Sampler_IddpmAttr : Sampler_Attr<"Iddpm", "iddpm"> {
  let summary = "The noise levels of improved DDPM, with alpha = 1, sigma = t";
  let description = [{
    Constraints: 0 < `sigma_min` <= `sigma_max`, with a level between them;
    0 < `C_1` <= 1; `C_2` is not negative; `M` is from 1 to a million.
  }];
  let parameters = (ins Sampler_Real<"0.002">:$sigma_min,
    Sampler_Real<"81.0">:$sigma_max, Sampler_Real<"0.001">:$C_1,
    Sampler_Real<"0.008">:$C_2, Sampler_Count<"1000">:$M);
  let extraClassDeclaration = [{
    /// The levels from `sigma_max` down to `sigma_min`.
    SmallVector<double> getLadder() const;
  }];
}

def Sampler_RectifiedFlowAttr : Sampler_Attr<"RectifiedFlow", "rectified_flow"> {
  let summary = "A straight path from noise: alpha = 1 - t, sigma = t";
  let description = "Constraints: 0 <= `t_min` <= `t_max`; 0 < `t_max` <= 1.";
  let parameters = (ins Sampler_Real<"0.0">:$t_min, Sampler_Real<"0.99">:$t_max);
}

def Sampler_CustomAttr : Sampler_Attr<"Custom", "custom"> {
  let summary = "A scheduler whose formulas are functions of the program";
  let description = [{
    `timesteps` takes the fraction of the way from the first step to the last,
    and `sample_time` takes a uniform draw.

    Constraints: each function maps a `tensor<f64>` to another by elementwise
    ops on f64 and i1; the last three are there if the op of that name is used.
  }];
  let parameters = (ins "FlatSymbolRefAttr":$alpha, "FlatSymbolRefAttr":$sigma,
    "FlatSymbolRefAttr":$alpha_dot, "FlatSymbolRefAttr":$sigma_dot,
    "FlatSymbolRefAttr":$sigma_inv,
    OptionalParameter<"FlatSymbolRefAttr">:$timesteps,
    OptionalParameter<"FlatSymbolRefAttr">:$sample_time,
    OptionalParameter<"FlatSymbolRefAttr">:$loss_weight);
  let genVerifyDecl = 0;
}

def Sampler_Scheduler : AnyAttrOf<[Sampler_EdmAttr, Sampler_EdmLogUniformAttr,
  Sampler_StudentTEdmAttr, Sampler_VeAttr, Sampler_VpAttr, Sampler_IddpmAttr,
  Sampler_RectifiedFlowAttr, Sampler_CustomAttr], "a linear-Gaussian scheduler">;

def Sampler_DiffusersAttr : Sampler_Attr<"Diffusers", "diffusers"> {
  let summary = "One of diffusers' schedulers, which is its own solver";
  let description = [{
    The keys are those of its `scheduler_config.json`, with `unit` for null, and
    the options that a pipeline passes to it, such as `mu` and `eta`.

    Constraints: we implement the class, and every feature that is switched on.
  }];
  let parameters = (ins "DictionaryAttr":$config);
  let assemblyFormat = "`<` $config `>`";
  let extraClassDeclaration = "DiffusersConfig read() const;";
}

def Sampler_ClipAttr : Sampler_Attr<"Clip", "clip"> {
  let summary = "Limits each element to [`low`, `high`]";
  let description = "Constraints: `low` <= `high`.";
  let parameters = (ins Sampler_Real<"-HUGE_VAL">:$low,
                        Sampler_Real<"HUGE_VAL">:$high);
}

def Sampler_ThresholdAttr : Sampler_Attr<"Threshold", "threshold"> {
  let summary = "The dynamic thresholding of Saharia et al. (2022)";
  let description = [{
    Limits each sample to [-s, s] and divides it by s, which is the quantile
    `ratio` of its magnitudes, but at least 1 and at most `high`.

    Constraints: `ratio` lies in [0, 1]; `high` is at least 1.
  }];
  let parameters = (ins Sampler_Real<"0.995">:$ratio,
                        Sampler_Real<"HUGE_VAL">:$high);
}

def Sampler_TabulatedAttr : Sampler_Attr<"Tabulated", "tabulated"> {
  let summary = "A scheduler that is given by its coefficients, and is its own solver";
  let description = [{
    For n steps it calls the model `order` * n + `extra_calls` times, and each
    call has a row of coefficients. A row begins with the model's time and a
    factor for the model's input. The rest are the factors of some sums, whose
    terms are the latents, the model's output, `history` tensors that are 0 at
    first, and `draws` of normal noise.

    If there is a `limit`, it is applied to the first sum, which then is the last
    term of the others. The others are the next latents and the next history.

    Step s begins with call `order` * s. Any extra calls go to the first step that
    is taken, and put off those after it.

    Constraints: `order` is from 1 to 100; `extra_calls` lies within a million of
    0; `history` and `draws` are from 0 to 100; `limit` is a `clip` or a
    `threshold`.
  }];
  let parameters = (ins Sampler_Count<"1">:$order, Sampler_Count<"0">:$extra_calls,
    Sampler_Count<"0">:$history, Sampler_Count<"0">:$draws,
    OptionalParameter<"Attribute">:$limit);
  let extraClassDeclaration = [{
    int64_t countCalls(int64_t steps) const {
      return getOrder() * steps + getExtraCalls();
    }
    int64_t countColumns() const;
  }];
}

def Sampler_RunAttr : Sampler_Attr<"Run", "run"> {
  let summary = "What a tabulated scheduler does for `steps` steps, from `start` on";
  let description = [{
    Constraints: `steps` is from 1 to a million; 0 <= `start` < `steps`; `rows` is
    a matrix of finite f64.
  }];
  let parameters = (ins "int64_t":$steps, Sampler_Count<"0">:$start,
    Sampler_Real<"1.0">:$init_noise_sigma, "DenseElementsAttr":$rows);
}

def Sampler_AnyScheduler : AnyAttrOf<[Sampler_Scheduler, Sampler_DiffusersAttr,
  Sampler_TabulatedAttr], "a scheduler">;

//===----------------------------------------------------------------------===//
// Solvers
//===----------------------------------------------------------------------===//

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

class Sampler_ChurnAttr<string name, string attrMnemonic, dag own>
    : Sampler_Attr<name, attrMnemonic> {
  let description = [{
    Where the noise level lies in [`S_min`, `S_max`], a step first raises it by
    adding noise. The level is the time, or with `churn_in_sigma` the
    scheduler's sigma. Functions like those of a custom scheduler may give the
    level, its inverse and the squared diffusion instead. `num_steps` does not
    follow the loop's number of steps.

    Constraints: those of the plain solver; `S_churn`, `S_min` and `S_noise` are
    not negative; `S_min` <= `S_max`; `num_steps` is positive; `sigma_fn` and
    `sigma_inv_fn` come together.
  }];
  let parameters = !con(own, (ins Sampler_Real<"0.0">:$S_churn,
    Sampler_Real<"0.0">:$S_min, Sampler_Real<"HUGE_VAL">:$S_max,
    Sampler_Real<"1.0">:$S_noise, Sampler_Count<"18">:$num_steps,
    DefaultValuedParameter<"bool", "false">:$churn_in_sigma,
    OptionalParameter<"FlatSymbolRefAttr">:$sigma_fn,
    OptionalParameter<"FlatSymbolRefAttr">:$sigma_inv_fn,
    OptionalParameter<"FlatSymbolRefAttr">:$diffusion_fn));
}

def Sampler_EdmStochasticEulerAttr
    : Sampler_ChurnAttr<"EdmStochasticEuler", "edm_stochastic_euler", (ins)> {
  let summary = "Churn, and then Euler's step";
}

def Sampler_EdmStochasticHeunAttr
    : Sampler_ChurnAttr<"EdmStochasticHeun", "edm_stochastic_heun",
                        (ins Sampler_Real<"1.0">:$alpha)> {
  let summary = "Churn, and then Heun's step";
}

def Sampler_ExponentialEulerAttr : AttrDef<Sampler_Dialect, "ExponentialEuler"> {
  let mnemonic = "exponential_euler";
  let summary = "Solves a step exactly, for a prediction that stays as it is";
}

def Sampler_Dpmpp2mAttr : AttrDef<Sampler_Dialect, "Dpmpp2m"> {
  let mnemonic = "dpmpp_2m";
  let summary = "As `exponential_euler`, with the last two predictions extrapolated";
}

def Sampler_OwnStepAttr : AttrDef<Sampler_Dialect, "OwnStep"> {
  let mnemonic = "own_step";
  let summary = "The loop's body is the whole step, from one time to the next";
}

//===----------------------------------------------------------------------===//
// Flow steps
//===----------------------------------------------------------------------===//

class Sampler_FlowAttr<string name, string attrMnemonic>
    : Sampler_Attr<name, attrMnemonic> {
  let description = [{
    Constraints: `noise_level` is not negative; `diffusion_clip_value` is
    positive.
  }];
  let parameters = (ins Sampler_Real<"0.7">:$noise_level,
    DefaultValuedParameter<"bool", "false">:$deterministic,
    DefaultValuedParameter<"bool", "false">:$diffusion_clip,
    Sampler_Real<"0.45">:$diffusion_clip_value);
}

def Sampler_FlowSdeAttr : Sampler_FlowAttr<"FlowSde", "flow_sde"> {
  let summary = "An Euler-Maruyama step of the SDE with the flow's marginals";
}

def Sampler_FlowCpsAttr : Sampler_FlowAttr<"FlowCps", "flow_cps"> {
  let summary = "A step that keeps the noise level; clipping has no effect";
}

def Sampler_SdeType : AnyAttrOf<[Sampler_FlowSdeAttr, Sampler_FlowCpsAttr],
                                "flow_sde or flow_cps">;

def Sampler_Solver : AnyAttrOf<[Sampler_EulerAttr, Sampler_HeunAttr,
  Sampler_EdmStochasticEulerAttr, Sampler_EdmStochasticHeunAttr,
  Sampler_ExponentialEulerAttr, Sampler_Dpmpp2mAttr, Sampler_OwnStepAttr,
  Sampler_SdeType], "a solver">;

#endif // SUFFUSE_SAMPLER_ATTRS_TD
