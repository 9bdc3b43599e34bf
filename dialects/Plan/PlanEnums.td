//===- PlanEnums.td - Enumerations of the plan dialect --------------------===//

#ifndef SUFFUSE_PLAN_ENUMS_TD
#define SUFFUSE_PLAN_ENUMS_TD

include "dialects/Enums.td"

let cppNamespace = "::suffuse::plan" in {
def Plan_Space : Suffuse_Enum<"Space", "the memory that a buffer lies in",
  ["Arena", "Port", "Constant", "Rank_Values", "Seed", "Prepared"]>;
}

#endif // SUFFUSE_PLAN_ENUMS_TD
