//===- SamplerEnums.td - Enumerations of the sampler dialect --------------===//

#ifndef SUFFUSE_SAMPLER_ENUMS_TD
#define SUFFUSE_SAMPLER_ENUMS_TD

include "mlir/IR/EnumAttr.td"

def Sampler_Prediction : I32EnumAttr<"Prediction", "what a model predicts", [
    I32EnumAttrCase<"X0", 0, "x0">, I32EnumAttrCase<"Epsilon", 1, "epsilon">,
    I32EnumAttrCase<"Score", 2, "score">]> {
  let cppNamespace = "::suffuse::sampler";
}

#endif // SUFFUSE_SAMPLER_ENUMS_TD
