//===- DistEnums.td - Enumerations of the dist dialect --------------------===//

#ifndef SUFFUSE_DIALECTS_DIST_DISTENUMS_TD
#define SUFFUSE_DIALECTS_DIST_DISTENUMS_TD

include "dialects/Enums.td"

let cppNamespace = "::suffuse::dist" in {
// All but `ring` are also the names of ops.
def Dist_ExchangeKind : Suffuse_Enum<"ExchangeKind", "a kind of exchange",
  ["Local_Slice", "Broadcast", "Scatter", "Gather", "All_Gather", "Halo_Exchange",
   "All_To_All", "Send", "All_Reduce", "Reduce_Scatter", "Reduce", "Ring"]>;
}

#endif // SUFFUSE_DIALECTS_DIST_DISTENUMS_TD
