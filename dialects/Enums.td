//===- Enums.td - How the dialects list the cases of an enum --------------===//

#ifndef SUFFUSE_DIALECTS_ENUMS_TD
#define SUFFUSE_DIALECTS_ENUMS_TD

include "mlir/IR/EnumAttr.td"

// The case "All_Gather" is `AllGather` in C++, and `all_gather` in the IR.
class Suffuse_Enum<string name, string summary, list<string> cases>
    : I32EnumAttr<name, summary, !foreach(i, !range(cases),
        I32EnumAttrCase<!subst("_", "", cases[i]), i, !tolower(cases[i])>)>;

#endif // SUFFUSE_DIALECTS_ENUMS_TD
