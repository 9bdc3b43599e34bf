//===- SamplerEnums.td - Enumerations of the sampler dialect --------------===//

#ifndef SUFFUSE_SAMPLER_ENUMS_TD
#define SUFFUSE_SAMPLER_ENUMS_TD

include "mlir/IR/EnumAttr.td"

def Sampler_Prediction : I32EnumAttr<"Prediction", "what a model predicts", [
    I32EnumAttrCase<"X0", 0, "x0">, I32EnumAttrCase<"Epsilon", 1, "epsilon">,
    I32EnumAttrCase<"Score", 2, "score">]> {
  let cppNamespace = "::suffuse::sampler";
  let genSpecializedAttr = 0;
}

def Sampler_DenoisingType : I32EnumAttr<"DenoisingType", "a denoiser's type", [
    I32EnumAttrCase<"Ode", 0, "ode">, I32EnumAttrCase<"Sde", 1, "sde">]> {
  let cppNamespace = "::suffuse::sampler";
  let genSpecializedAttr = 0;
}

def Sampler_Coefficient : I32EnumAttr<"Coefficient", "a scheduler's function", [
    I32EnumAttrCase<"Alpha", 0, "alpha">, I32EnumAttrCase<"Sigma", 1, "sigma">,
    I32EnumAttrCase<"AlphaDot", 2, "alpha_dot">,
    I32EnumAttrCase<"SigmaDot", 3, "sigma_dot">,
    I32EnumAttrCase<"SigmaInv", 4, "sigma_inv">]> {
  let cppNamespace = "::suffuse::sampler";
  let genSpecializedAttr = 0;
}

def Sampler_SchedulePart : I32EnumAttr<"SchedulePart", "a part of a schedule", [
    I32EnumAttrCase<"Timesteps", 0, "timesteps">,
    I32EnumAttrCase<"Sigmas", 1, "sigmas">,
    I32EnumAttrCase<"InitNoiseSigma", 2, "init_noise_sigma">]> {
  let cppNamespace = "::suffuse::sampler";
  let genSpecializedAttr = 0;
}

#endif // SUFFUSE_SAMPLER_ENUMS_TD
