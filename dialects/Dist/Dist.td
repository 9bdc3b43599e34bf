//===- Dist.td - Meshes, layouts and collectives --------------------------===//

#ifndef SUFFUSE_DIST_TD
#define SUFFUSE_DIST_TD

include "dialects/Dist/DistEnums.td"
include "dialects/Graph/GraphBase.td"
include "mlir/IR/AttrTypeBase.td"
include "mlir/IR/BuiltinAttributeInterfaces.td"
include "mlir/IR/SymbolInterfaces.td"

def Dist_Dialect : Dialect {
  let name = "dist";
  let cppNamespace = "::suffuse::dist";
  let summary = "Which rank holds which elements, and how they get there";
  let description = [{
    Whole tensors come in with a mesh and a few constraints. Inference makes a
    layout the encoding of every tensor type and puts `dist.reshard` where two
    layouts meet. Each reshard then becomes the collective that it amounts to.
    Last, each class of ranks gets a function on local shapes, in which ports and
    routes stand for all that involves the whole tensor.

    When a transfer starts, and in which buffer it lands, is left to `plan`.
  }];
  let useDefaultAttributePrinterParser = 1;
  let hasRegionArgAttrVerify = 1;
  let hasRegionResultAttrVerify = 1;
}

//===----------------------------------------------------------------------===//
// Attributes
//===----------------------------------------------------------------------===//

class Dist_Attr<string name, string attrMnemonic> : AttrDef<Dist_Dialect, name> {
  let mnemonic = attrMnemonic;
  let hasCustomAssemblyFormat = 1;
  let genVerifyDecl = 1;
}

def Dist_MeshAttr : Dist_Attr<"Mesh", "mesh"> {
  let summary = "Ranks arranged along named axes";
  let description = [{
    `<["h" = 2, "w" = 2], ranks = [3, 2, 1, 0]>`. The ranks fill the mesh in
    row-major order, and by default count up from 0.

    Constraints: names are distinct; sizes are positive; there are at most
    65,536 ranks; `ranks` lists each of them once.
  }];
  let parameters = (ins ArrayRefParameter<"::mlir::StringAttr">:$names,
    ArrayRefParameter<"int64_t">:$sizes, ArrayRefParameter<"int64_t">:$ranks);
}

def Dist_LinkAttr : AttrDef<Dist_Dialect, "Link"> {
  let mnemonic = "link";
  let summary = "What connects the ranks along one mesh axis";
  let description = [{
    `<"h", latency = 5.0e-6, bandwidth = 1.0e11>`, in seconds for each collective,
    and in bytes that a rank sends in a second.

    Constraints: the latency is from 0 to 1000, and the bandwidth from 1 to 1e18.
  }];
  let parameters = (ins "::mlir::StringAttr":$axis, "::mlir::FloatAttr":$latency,
                        "::mlir::FloatAttr":$bandwidth);
  let assemblyFormat = "`<` $axis `,` struct($latency, $bandwidth) `>`";
  let genVerifyDecl = 1;
}

def Dist_SplitAttr : Dist_Attr<"Split", "split"> {
  let summary = "How one dimension is divided";
  let description = [{
    `{"h", "w"}` makes one shard for each position along those axes, of which
    the first varies slowest, with the bounds of `torch.chunk`.
    `{"h": [0:9], [], [7:12, 20:30]}` spells out the intervals of each shard,
    which may be uneven, overlapping or absent.

    Constraints: a shard's intervals ascend, and neither touch nor are empty.
  }];
  // A shard is its intervals' bounds: begin, end, begin, end, ...
  let parameters = (ins ArrayRefParameter<"::mlir::StringAttr">:$axes,
    ArrayRefParameter<"::mlir::DenseI64ArrayAttr">:$shards);
}

def Dist_LayoutAttr : Dist_Attr<"Layout", "layout"> {
  let summary = "Where the elements of a tensor lie";
  let description = [{
    A layout names its mesh and has a split for each dimension, to which it may
    add `partial = sum {"w"}` and `root = {"x"}`. Along a `partial` axis the
    ranks hold terms that are still to be combined. Along a `root` axis only
    position 0 holds anything. Along the other axes the tensor is replicated.

    What a stage holds has `root = {"pp"} at 2`, which is a position along the
    root axes taken together, in the mesh's order. Only the compiler writes that.

    Constraints: no axis appears twice; a mean cannot be partial. Where it is
    used: the mesh and its axes exist; there is one split for each dimension, and
    one shard for each position; intervals lie inside the tensor, and the root
    inside the mesh.
  }];
  let parameters = (ins "::mlir::FlatSymbolRefAttr":$mesh,
    ArrayRefParameter<"SplitAttr">:$dims,
    ArrayRefParameter<"::mlir::StringAttr">:$partial_axes,
    "::suffuse::graph::Reduction":$reduction,
    ArrayRefParameter<"::mlir::StringAttr">:$root_axes, "int64_t":$root_position);
}

//===----------------------------------------------------------------------===//
// Ops on whole tensors
//===----------------------------------------------------------------------===//

class Dist_Op<string mnemonic, list<Trait> traits = []>
    : Op<Dist_Dialect, mnemonic, traits>;

defvar UsesSymbols = DeclareOpInterfaceMethods<SymbolUserOpInterface>;

def Dist_MeshOp : Dist_Op<"mesh", [Symbol, HasParent<"::mlir::ModuleOp">]> {
  let summary = "Declares the mesh";
  let description = "Constraints: each link names another of the mesh's axes.";
  let arguments = (ins SymbolNameAttr:$sym_name, Dist_MeshAttr:$mesh,
    OptionalAttr<TypedArrayAttrBase<Dist_LinkAttr, "links">>:$links);
  let assemblyFormat = "$sym_name `=` $mesh (`links` $links^)? attr-dict";
  let hasVerifier = 1;
}

def Dist_ConstrainOp : Dist_Op<"constrain",
    [Pure, SameOperandsAndResultType, UsesSymbols]> {
  let summary = "Pins the layout of its result";
  let description = [{
    If it is `open`, the compiler may also split the dimensions that the layout
    leaves whole.

    Constraints: the layout leaves no element out.
  }];
  let arguments = (ins Suffuse_Tensor:$input, Dist_LayoutAttr:$layout,
                       UnitAttr:$open);
  let results = (outs Suffuse_Tensor:$result);
  let assemblyFormat = [{
    (`open` $open^)? $input attr-dict `:` type($input) `to` qualified($layout)
  }];
}

def Dist_PipelineOp : Dist_Op<"pipeline", [HasParent<"::mlir::ModuleOp">]> {
  let summary = "Declares the mesh axis that stages lie along";
  let description = [{
    On three positions, the placement "round_robin" deals stages out as
    0 1 2 0 1 2, and "v" as 0 1 2 2 1 0. The default is "round_robin" along "pp".

    Constraints: the placement is one of these two.
  }];
  let arguments = (ins StrAttr:$axis, StrAttr:$placement);
  let assemblyFormat = "`along` $axis `placement` $placement attr-dict";
  let extraClassDeclaration = [{
    bool isV() { return getPlacement() == "v"; }
    int64_t getPosition(int64_t stage, int64_t positions);
  }];
  let hasVerifier = 1;
}

def Dist_StageOp : Dist_Op<"stage", [Pure]> {
  let summary = "Values enter a stage of the pipeline";
  let description = [{
    The results are the operands. Any other op is in the latest stage among its
    operands, and if they have none it runs wherever it is needed. The results'
    types are what the stage expects, and `names` are for messages and the report.

    Constraints: the operands are as many as the results, and have their shapes
    and element types; so many are the names.
  }];
  let arguments = (ins ConfinedAttr<I64Attr, [IntNonNegative]>:$stage,
    Variadic<Suffuse_Tensor>:$inputs, OptionalAttr<StrArrayAttr>:$names);
  let results = (outs Variadic<Suffuse_Tensor>:$results);
  let builders = [OpBuilder<(ins "Value":$input, "int64_t":$stage,
                                 "StringRef":$name), [{
    build($_builder, $_state, input.getType(), stage, input,
          $_builder.getStrArrayAttr(name));
  }]>];
  let assemblyFormat = [{
    $stage ` ` `(` $inputs `)` (`names` $names^)? attr-dict `:`
    functional-type($inputs, $results)
  }];
  let extraClassDeclaration = "std::string getValueName(size_t index);";
  let hasVerifier = 1;
}

def Dist_Move : Suffuse_Trait<"Move", "dist">;

// `dist.reshard` describes them all. `classify` names the op for two layouts,
// and `Packing` says which tensors may travel together.
class Dist_MoveOp<string mnemonic, string opSummary>
    : Dist_Op<mnemonic, [Pure, SymbolUserOpInterface, Dist_Move]> {
  let summary = opSummary;
  let description = "Constraints: as for `dist.reshard`.";
  let arguments = (ins Variadic<Suffuse_Tensor>:$inputs,
                       OptionalAttr<StrAttr>:$reason);
  let results = (outs Variadic<Suffuse_Tensor>:$results);
  let assemblyFormat = [{
    $inputs (`because` $reason^)? attr-dict `:` type($inputs) `->` type($results)
  }];
  let extraClassDeclaration = [{
    LogicalResult verifySymbolUses(SymbolTableCollection &) {
      return verifyMove(*this);
    }
  }];
}

def Dist_ReshardOp : Dist_MoveOp<"reshard",
  "Changes the layout, by means that are not yet chosen"> {
  let description = [{
    The results are the same whole tensors in other layouts. Several travel
    packed as one. `reason` is for the report.

    Constraints: each result differs from its operand in its layout alone, which
    is not partial and holds nothing that the operand's lacks; a collective is
    the one that the two layouts amount to; all operands can be packed alike.
  }];
}
def Dist_LocalSliceOp : Dist_MoveOp<"local_slice",
  "Each rank keeps a part of what it already holds">;
def Dist_BroadcastOp : Dist_MoveOp<"broadcast",
  "The root sends its elements to all">;
def Dist_ScatterOp : Dist_MoveOp<"scatter",
  "The root sends each rank its shard">;
def Dist_GatherOp : Dist_MoveOp<"gather",
  "Each rank sends its shard to the root">;
def Dist_AllGatherOp : Dist_MoveOp<"all_gather",
  "Each rank sends its shard to all">;
def Dist_HaloExchangeOp : Dist_MoveOp<"halo_exchange",
  "Shards keep their axes and change their bounds, however far">;
def Dist_AllToAllOp : Dist_MoveOp<"all_to_all",
  "Axes move between dimensions">;
def Dist_SendOp : Dist_MoveOp<"send",
  "Each rank passes its part to its like at another position">;
def Dist_AllReduceOp : Dist_MoveOp<"all_reduce",
  "Combines partial terms on all ranks">;
def Dist_ReduceScatterOp : Dist_MoveOp<"reduce_scatter",
  "Combines partial terms, of which each rank gets a shard">;
def Dist_ReduceOp : Dist_MoveOp<"reduce",
  "Combines partial terms on the root">;

//===----------------------------------------------------------------------===//
// Ops on one rank's part
//===----------------------------------------------------------------------===//

class Dist_PortOp<string mnemonic, string opSummary>
    : Dist_Op<mnemonic, [Symbol, HasParent<"::mlir::ModuleOp">]> {
  let summary = opSummary;
  let arguments = (ins SymbolNameAttr:$sym_name, StrAttr:$port_name,
                       TypeAttrOf<Suffuse_Tensor>:$type);
  let assemblyFormat = "$sym_name $port_name attr-dict `:` $type";
}

def Dist_InputOp : Dist_PortOp<"input", "Declares an input and its layout">;
def Dist_OutputOp : Dist_PortOp<"output", "Declares a result and its layout">;
def Dist_WeightOp : Dist_PortOp<"weight", "Declares a weight and its layout">;
def Dist_SavedOp : Dist_PortOp<"saved",
  "Declares a value that the forward pass leaves on its ranks for the backward">;
def Dist_StateOp : Dist_PortOp<"state",
  "Declares a value that each call leaves on its ranks for the next, at first zeros">;

def Dist_RouteOp : Dist_Op<"route", [Symbol, HasParent<"::mlir::ModuleOp">]> {
  let summary = "Declares what one collective moves, for all ranks";
  let description = [{
    Neither layout is partial: the terms of a reduction travel stacked along a
    new first dimension, and each receiver combines them in order.
  }];
  let arguments = (ins SymbolNameAttr:$sym_name, Dist_ExchangeKind:$kind,
    TypeAttrOf<Suffuse_Tensor>:$from, TypeAttrOf<Suffuse_Tensor>:$to,
    StrAttr:$reason);
  let assemblyFormat = [{
    $sym_name custom<Quoted>($kind) `because` $reason attr-dict `:` $from `->` $to
  }];
}

def Dist_ReadOp : Dist_Op<"read", [Pure, UsesSymbols]> {
  let summary = "This rank's part of an input, a weight, a saved value or a state";
  let arguments = (ins FlatSymbolRefAttr:$port);
  let results = (outs Suffuse_Tensor:$result);
  let assemblyFormat = "$port attr-dict `:` type($result)";
}

def Dist_WriteOp : Dist_Op<"write", [UsesSymbols]> {
  let summary = "Delivers this rank's part of a result, a saved value or a state";
  let arguments = (ins FlatSymbolRefAttr:$port, Suffuse_Tensor:$value);
  let assemblyFormat = "$port `,` $value attr-dict `:` type($value)";
}

def Dist_ExchangeOp : Dist_Op<"exchange", [UsesSymbols]> {
  let summary = "This rank's share in a route";
  let description = [{
    The operand or the result is absent where the rank holds nothing. `keeps`,
    if present, is where the whole operand lies in the result.
  }];
  let arguments = (ins FlatSymbolRefAttr:$route, Optional<Suffuse_Tensor>:$input,
                       OptionalAttr<DenseI64ArrayAttr>:$keeps);
  let results = (outs Optional<Suffuse_Tensor>:$result);
  let assemblyFormat = [{
    $route `(` $input `)` (`keeps` $keeps^)? attr-dict `:`
    functional-type($input, $result)
  }];
}

def Dist_RankValueOp : Dist_Op<"rank_value", [Pure]> {
  let summary = "A number that differs between the ranks of a class";
  let description = [{
    It is entry `index` of this rank's row in the function's `dist.rank_values`.
    Offsets are data so that ranks can share their code.
  }];
  let arguments = (ins I64Attr:$index);
  let results = (outs 0DTensorOf<[I64]>:$result);
  let assemblyFormat = "$index attr-dict `:` type($result)";
}

#endif // SUFFUSE_DIST_TD
