//===- GraphEnums.td - Enumerations of the graph dialect ------------------===//

#ifndef SUFFUSE_GRAPH_ENUMS_TD
#define SUFFUSE_GRAPH_ENUMS_TD

include "dialects/Enums.td"

let cppNamespace = "::suffuse::graph", genSpecializedAttr = 0 in {
def Graph_Reduction : Suffuse_Enum<"Reduction", "how elements combine",
                                   ["Sum", "Mean", "Max", "Min", "Moments",
                                    "Digits"]>;
def Graph_Update : Suffuse_Enum<"Update", "what an update does to an element",
                                ["Replace", "Sum", "Product", "Max", "Min"]>;
def Graph_NormKind : Suffuse_Enum<"NormKind", "what a norm normalises",
                                  ["Rms", "Layer", "Group"]>;
def Graph_Distribution : Suffuse_Enum<"Distribution", "a distribution",
                                      ["Normal", "Uniform"]>;
}

#endif // SUFFUSE_GRAPH_ENUMS_TD
