//===- SamplerEnums.td - Enumerations of the sampler dialect --------------===//

#ifndef SUFFUSE_SAMPLER_ENUMS_TD
#define SUFFUSE_SAMPLER_ENUMS_TD

include "dialects/Enums.td"

let cppNamespace = "::suffuse::sampler", genSpecializedAttr = 0 in {
def Sampler_Prediction : Suffuse_Enum<"Prediction", "what a model predicts",
  ["X0", "Epsilon", "Score", "Flow"]>;
def Sampler_DenoisingType : Suffuse_Enum<"DenoisingType", "a denoiser's type",
  ["Ode", "Sde"]>;
def Sampler_Coefficient : Suffuse_Enum<"Coefficient", "a scheduler's function",
  ["Alpha", "Sigma", "Alpha_Dot", "Sigma_Dot", "Sigma_Inv"]>;
def Sampler_SchedulePart : Suffuse_Enum<"SchedulePart", "a part of a schedule",
  ["Timesteps", "Sigmas", "Init_Noise_Sigma"]>;
}

#endif // SUFFUSE_SAMPLER_ENUMS_TD
