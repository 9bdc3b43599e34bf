//===- PlanEnums.td - Enumerations of the plan dialect --------------------===//

#ifndef SUFFUSE_PLAN_ENUMS_TD
#define SUFFUSE_PLAN_ENUMS_TD

include "mlir/IR/EnumAttr.td"

def Plan_Space : I32EnumAttr<"Space", "the memory that a buffer lies in", [
    I32EnumAttrCase<"Arena", 0, "arena">, I32EnumAttrCase<"Port", 1, "port">,
    I32EnumAttrCase<"Constant", 2, "constant">,
    I32EnumAttrCase<"RankValues", 3, "rank_values">,
    I32EnumAttrCase<"Seed", 4, "seed">,
    I32EnumAttrCase<"Prepared", 5, "prepared">]> {
  let cppNamespace = "::suffuse::plan";
}

#endif // SUFFUSE_PLAN_ENUMS_TD
