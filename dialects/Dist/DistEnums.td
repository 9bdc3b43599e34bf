//===- DistEnums.td - Enumerations of the dist dialect --------------------===//

#ifndef SUFFUSE_DIALECTS_DIST_DISTENUMS_TD
#define SUFFUSE_DIALECTS_DIST_DISTENUMS_TD

include "mlir/IR/EnumAttr.td"

// All but `ring` are also the names of ops.
def Dist_ExchangeKind : I32EnumAttr<"ExchangeKind", "a kind of exchange", [
    I32EnumAttrCase<"LocalSlice", 0, "local_slice">,
    I32EnumAttrCase<"Broadcast", 1, "broadcast">,
    I32EnumAttrCase<"Scatter", 2, "scatter">,
    I32EnumAttrCase<"Gather", 3, "gather">,
    I32EnumAttrCase<"AllGather", 4, "all_gather">,
    I32EnumAttrCase<"HaloExchange", 5, "halo_exchange">,
    I32EnumAttrCase<"AllToAll", 6, "all_to_all">,
    I32EnumAttrCase<"Send", 7, "send">,
    I32EnumAttrCase<"AllReduce", 8, "all_reduce">,
    I32EnumAttrCase<"ReduceScatter", 9, "reduce_scatter">,
    I32EnumAttrCase<"Reduce", 10, "reduce">,
    I32EnumAttrCase<"Ring", 11, "ring">]> {
  let cppNamespace = "::suffuse::dist";
}

#endif // SUFFUSE_DIALECTS_DIST_DISTENUMS_TD
