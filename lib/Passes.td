//===- Passes.td - The compiler's passes, in the order that they run ------===//

#ifndef SUFFUSE_PASSES_TD
#define SUFFUSE_PASSES_TD

include "mlir/Pass/PassBase.td"

class Suffuse_Pass<string name> : Pass<name, "::mlir::ModuleOp"> {
  let dependentDialects = [
    "::mlir::arith::ArithDialect", "::mlir::func::FuncDialect",
    "::mlir::math::MathDialect", "::mlir::memref::MemRefDialect",
    "::mlir::tensor::TensorDialect", "::suffuse::dist::DistDialect",
    "::suffuse::graph::GraphDialect", "::suffuse::plan::PlanDialect"];
}

def SetTargetPass : Suffuse_Pass<"graph-set-target"> {
  let summary = "Says what the module is compiled for";
  let description = [{
    Later passes ask the module's `graph.target`, and have no such options.
    Examples: test/Expand/set-target.mlir.
  }];
  let options = [
    Option<"target", "target", "std::string", "\"cpu\"", "Such as cuda:sm_90">,
    Option<"vectorBits", "vector-bits", "unsigned", "128",
           "The width of a CPU's vector register">,
    Option<"dots", "dots", "bool", "false",
           "Whether it has dot products of bf16 and of bytes">,
    Option<"tiles", "tiles", "bool", "false",
           "Whether it multiplies tiles of bf16">];
}

def CheckInputPass : Suffuse_Pass<"suffuse-check-input"> {
  let summary = "Refuses what a user's program cannot contain";
  let description = [{
    Reports every unsupported op and type at once. Later passes rely on it.
    Examples: test/Expand/check-input.mlir.
  }];
}

def ResizeMeshPass : Suffuse_Pass<"dist-resize-mesh"> {
  let summary = "Changes the sizes and the links of the mesh's axes";
  let description = [{
    A program with no mesh gets one with no axes, which is one rank.
    Examples: test/Expand/resize-mesh.mlir.
  }];
  let options = [
    ListOption<"sizes", "sizes", "std::string", "Entries such as h=4">,
    ListOption<"links", "links", "std::string",
               "Each as AXIS=SECONDS:BYTES_PER_SECOND">];
}

def CheckStagesPass : Suffuse_Pass<"dist-check-stages"> {
  let summary = "Refuses stages that cannot be placed";
  let description = [{
    Afterwards a program with stages declares its pipeline, and each
    `dist.stage` has one value. Examples: test/Expand/check-stages.mlir.
  }];
}

def ExpandPass : Suffuse_Pass<"sampler-expand"> {
  let summary = "Inlines calls, and turns the sampler into one rolled loop";
  let description = [{
    Whatever depends only on the times becomes a column of the loop's table,
    computed in f64. Each `grad.vjp` becomes the ops of its reverse pass.
    Examples: test/Expand/loop.mlir.
  }];
}

def QuantizePass : Suffuse_Pass<"graph-quantize"> {
  let summary = "Keeps the weights of large products in 8 bits";
  let description = [{
    Each becomes an 8-bit weight and an f32 scale for each output channel, whose
    product is rounded to the weight's own type. Examples:
    test/Simplify/quantize.mlir.
  }];
  let options = [
    Option<"format", "format", "std::string", "\"\"",
           "int8, fp8 or fp8_e5m2; without one nothing changes">,
    ListOption<"weights", "weights", "std::string",
               "If there are any, the only weights that may change">,
    Option<"products", "products", "std::string", "\"\"",
           "The format again, to round the other operand of a matmul to it too">];
}

def HoistPass : Suffuse_Pass<"graph-hoist"> {
  let summary = "Moves what no step changes out of the loop";
  let description = [{
    A hoisted value lives for the whole loop, so an op that enlarges its operand
    stays, unless it is a concat or a product such as a prompt's projection. From a
    branch on data it moves only what depends on weights alone, unless that is a step
    cache's. Examples: test/Simplify/hoist.mlir.
  }];
}

def CanonicalizePass : Suffuse_Pass<"graph-canonicalize"> {
  let summary = "Upstream's canonicalizer, without the folds that change bits";
  let description = [{
    An elementary function of a constant is left to the kernels.
    Examples: test/Simplify/exact.mlir.
  }];
}

def MakeExactPass : Suffuse_Pass<"graph-make-exact"> {
  let summary = "Turns sums of floats into sums of digits";
  let description = [{
    That is done to each `exact` sum, and to all sums of an exact module. There
    it includes those of f64 matmuls, of group norms and of long rows of other
    norms. Examples: test/Simplify/exact.mlir.
  }];
}

def ApproximateSigmoidsPass : Suffuse_Pass<"graph-approximate-sigmoids"> {
  let summary = "Lets a GPU approximate the sigmoids that are rounded at once";
  let description = [{
    In an f32 `x / (exp(y) + 1)` that only becomes bf16 or f16, the exponential
    and the division are marked `afn`. That covers SiLU and GELU by tanh.
    Examples: test/Simplify/sigmoids.mlir.
  }];
}

def FoldUpsamplingPass : Suffuse_Pass<"graph-fold-upsampling"> {
  let summary = "Convolves at the resolution before a nearest upsampling";
  let description = [{
    A window of three after a doubling becomes two windows of two, whose results
    alternate. Examples: test/Simplify/fold-upsampling.mlir.
  }];
}

def CheckBatchPass : Suffuse_Pass<"dist-check-batch"> {
  let summary = "Refuses a program that mixes the examples of its batch";
  let description = [{
    The arguments that have examples come split along dimension 0, and the
    program after `expand`. It is no part of the pipeline: it says whether a
    program may be cut into micro-batches. Examples: test/Infer/check-batch.mlir.
  }];
}

def MarkStagesPass : Suffuse_Pass<"dist-mark-stages"> {
  let summary = "Makes every crossing between stages explicit";
  let description = [{
    A skip connection gets a `dist.stage` like any other value, so that
    inference finishes a partial sum before it crosses. Examples:
    test/Collect/place-stages.mlir.
  }];
}

def StreamStagesPass : Suffuse_Pass<"dist-stream-stages"> {
  let summary = "Shapes a step so that the pipeline stays full";
  let description = [{
    On an axis of size 1 it drops the stages. Examples: test/Infer/stream-stages.mlir.
  }];
}

def InferPass : Suffuse_Pass<"dist-infer"> {
  let summary = "Gives every tensor a layout";
  let description = [{
    Puts `dist.reshard` where two layouts meet, and leaves to `dist-collect` what
    each one becomes. Unless it is strict, a function that pins no split gets
    `auto-layout`, and a result that is shaped like a split argument gets that
    argument's layout. Examples: test/Infer/conv.mlir.
  }];
  let options = [
    Option<"strict", "strict", "bool", "false",
           "Refuse reshards that the program does not ask for">,
    Option<"autoLayout", "auto-layout", "bool", "false",
           "Also split over the axes that no pinned layout names">,
    Option<"memoryPrice", "memory-price", "double", "0",
           "How many bytes of traffic a byte of memory is worth">,
    Option<"pooled", "pooled", "double", "0", "As for dist-pool-weights">];
}

def AgreeOnBranchesPass : Suffuse_Pass<"dist-agree-on-branches"> {
  let summary = "Has one rank decide a branch that ranks could decide differently";
  let description = [{
    A library may round a product otherwise on another rank. Where a predicate
    comes from one that several ranks repeat, the first rank's is broadcast.
    Examples: test/Collect/branches.mlir.
  }];
}

def CollectPass : Suffuse_Pass<"dist-collect"> {
  let summary = "Turns reshards, and norms over a split, into collectives";
  let description = [{
    The terms of a partial result stay in f32 until they are combined. When a
    collective starts is left to `plan-start-early`. Examples: test/Collect/collectives.mlir.
  }];
}

def SplitPassesPass : Suffuse_Pass<"grad-split-passes"> {
  let summary = "Makes a function of the backward pass, and chooses what it is left";
  let description = [{
    The forward pass saves the values of a least cut, in their layouts. What is
    cheap, or lies between checkpoints, is computed again where it is needed.
    Examples: test/Collect/split-passes.mlir.
  }];
  let options = [
    Option<"recomputed", "recomputed", "double", "0",
           "The share that counts as checkpointed; above 1, in shorter segments">];
}

def BucketGradientsPass : Suffuse_Pass<"grad-bucket"> {
  let summary = "Sums the ranks' terms of the gradients in a few collectives";
  let description = [{
    Each starts as soon as its last gradient is there. Examples:
    test/Collect/buckets.mlir.
  }];
}

def PlaceStagesPass : Suffuse_Pass<"dist-place-stages"> {
  let summary = "Puts each op at the position of its stage, with sends between";
  let description = [{
    A value that has no stage is made wherever it is wanted, which is why a rank
    holds only its own stages' weights. Examples: test/Collect/place-stages.mlir.
  }];
}

def WavefrontPass : Suffuse_Pass<"dist-wavefront"> {
  let summary = "Orders micro-batches through the stages";
  let description = [{
    Each rank passes one on before it begins the next. All ranks share the
    order, so none can deadlock. Examples: test/Infer/stream-stages.mlir.
  }];
}

def PoolWeightsPass : Suffuse_Pass<"dist-pool-weights"> {
  let summary = "Splits weights among the ranks, and gathers each when it is needed";
  let description = [{
    Each use has a gather of its own, even in a loop, which begins before the use
    of the weight before it. Examples: test/Collect/pool-weights.mlir.
  }];
  let options = [
    Option<"pooled", "pooled", "double", "0",
           "The share of the replicated weights' bytes that is split">];
}

def MergeCollectivesPass : Suffuse_Pass<"dist-merge-collectives"> {
  let summary = "Lets small collectives travel together";
  let description = [{
    One joins a recent one of its kind, unless it depends on that one's result.
    Examples: test/Collect/merge.mlir.
  }];
}

def ExchangeBeforeNormsPass : Suffuse_Pass<"dist-exchange-before-norms"> {
  let summary = "Exchanges a group norm's input, and not what is computed from it";
  let description = [{
    Each rank then normalises its halo too. On a CPU the convolution can do that
    as it reads, so the normalised tensor is never stored. Examples:
    test/Localise/exchange-before-norms.mlir.
  }];
}

def LocalisePass : Suffuse_Pass<"dist-localise"> {
  let summary = "Writes one function for each class of ranks, on local shapes";
  let description = [{
    Ports and routes declare what all ranks share. A value of which a class
    holds nothing is left out, so no tensor is empty. Examples:
    test/Localise/localise.mlir.
  }];
}

def SplitInteriorsPass : Suffuse_Pass<"dist-split-interiors"> {
  let summary = "Sets apart what a convolution can do while its halo travels";
  let description = [{
    That costs more calls and a copy, so it is done only where the mesh's links
    say that it pays. Examples: test/Localise/split-interiors.mlir.
  }];
}

def DecomposePass : Suffuse_Pass<"graph-decompose"> {
  let summary = "Spells out norms and exact sums as reductions and elementwise ops";
  let description = [{
    A row that fits in cache is read twice, in f32. Anything larger is read
    once, and summed in f64. Sums of digits become maxima and sums of integers.
    Examples: test/Localise/decompose.mlir.
  }];
}

def FitLibrariesPass : Suffuse_Pass<"graph-fit-libraries"> {
  let summary = "Rewrites the products that the target's libraries lack";
  let description = [{
    An f64 matmul becomes a reduction. A CPU widens narrow floats, unless they fill
    its tiles of bf16. For a GPU, a convolution that is too large is split, and
    uneven padding is made even wherever cuDNN has no fast engine for it.
    Examples: test/Localise/fit-libraries.mlir.
  }];
  let options = [
    Option<"maxElements", "max-elements", "int64_t", "2147483647",
           "The most that a GPU's convolution may read or write">];
}

def FitAttentionPass : Suffuse_Pass<"graph-fit-attention"> {
  let summary = "Puts attention in bf16 and f16 on a GPU's tensor cores";
  let description = [{
    It becomes a `plan.attend`, for the library if that can take it. A ring's
    turns are merged by their log-sum-exps. Heads deeper than 256, in f32 too,
    become two matmuls. Examples: test/Localise/fit-attention.mlir.
  }];
}

def FitGradientsPass : Suffuse_Pass<"graph-fit-gradients"> {
  let summary = "Fits the gradients of attention and of filters to the target";
  let description = [{
    That of attention becomes a `plan.attend_grad`. On a CPU, that of a depthwise
    filter becomes a reduction for each tap. Examples:
    test/Localise/fit-gradients.mlir.
  }];
}

def FitExactPass : Suffuse_Pass<"graph-fit-exact"> {
  let summary = "Rewrites the products of an exact module for our own kernels";
  let description = [{
    A depthwise convolution becomes elementwise. For the CPU, groups are set apart
    and a strided, dilated window is gathered. For a GPU, the gradient of a filter
    becomes a convolution. There the remaining sums of floats become sums of integers.
    Examples: test/Localise/fit-exact.mlir.
  }];
}

def SinkWideningPass : Suffuse_Pass<"graph-sink-widening"> {
  let summary = "Widens a narrow weight again for each use";
  let description = [{
    So no wide copy of it outlives the op that reads it. Examples:
    test/Localise/sink-widening.mlir.
  }];
}

def OrderPass : Suffuse_Pass<"plan-order"> {
  let summary = "Chooses each value's order of dimensions in memory";
  let description = [{
    Ports are row-major, convolutions want channels last, and the ops between
    follow their operands. Where two orders meet it puts a `plan.reorder`.
    Examples: test/Order/order.mlir.
  }];
}

def TileFilterGradsPass : Suffuse_Pass<"plan-tile-filter-grads"> {
  let summary = "Gives the gradients of filters and weights a kernel on the CPU";
  let description = [{
    That includes any matmul that sums over the rows of both its operands, as they
    lie in memory. Examples: test/Fuse/filter-grads.mlir.
  }];
}

def TileProductsPass : Suffuse_Pass<"plan-tile-products"> {
  let summary = "Hands matmuls and convolutions to the CPU's own kernels";
  let description = [{
    Each becomes a `plan.product`. Grouped convolutions and batches of
    right-hand sides are left to the library. Examples: test/Fuse/products.mlir.
  }];
}

def FuseBiasesPass : Suffuse_Pass<"plan-fuse-biases"> {
  let summary = "Has the library add the bias that follows a matmul";
  let description = [{
    The two become a `plan.linear`, which also does the rounding of a wide
    product. Examples: test/Fuse/biases.mlir.
  }];
}

def FuseActivationsPass : Suffuse_Pass<"plan-fuse-activations"> {
  let summary = "Has the GPU's library apply the GELU that follows a matmul";
  let description = [{
    Only in bf16, and only GELU's approximation by tanh, which is the library's.
    Examples: test/Fuse/activations.mlir.
  }];
}

def SinkConcatsPass : Suffuse_Pass<"plan-sink-concats"> {
  let summary = "Joins normalised rows only after the work that follows";
  let description = [{
    A norm, and the rotation behind the join, can then share a kernel for each
    part. Examples: test/Fuse/joins.mlir.
  }];
}

def SplitReductionsPass : Suffuse_Pass<"plan-split-reductions"> {
  let summary = "Does a long reduction in several passes";
  let description = [{
    The passes depend on the shape alone, so the thread count cannot change a
    sum. Examples: test/Fuse/split-reductions.mlir.
  }];
}

def OutlinePreparePass : Suffuse_Pass<"plan-outline-prepare"> {
  let summary = "Sets apart what depends on weights alone";
  let description = [{
    It goes into a `plan.prepare`. Exchanges and widened weights stay out, and so
    do ops that enlarge their operand, unless they pack a filter. Examples:
    test/Fuse/prepare.mlir.
  }];
}

def JoinInPlacePass : Suffuse_Pass<"plan-join-in-place"> {
  let summary = "Has the parts of a concat computed where they belong";
  let description = [{
    On a GPU, it becomes a `plan.join` if products, attention, exchanges or norms
    can write at least half of its parts there. Examples: test/Fuse/joins.mlir.
  }];
}

def FusePass : Suffuse_Pass<"plan-fuse"> {
  let summary = "Turns views, elementwise ops and reductions into kernels";
  let description = [{
    How a kernel's points map to lanes or threads is left to the target.
    Examples: test/Fuse/fuse.mlir.
  }];
  let options = [
    Option<"byLocation", "by-location", "bool", "false",
           "Fuse only floats that come from one place in the source">];
}

def GroupProductsPass : Suffuse_Pass<"plan-group-products"> {
  let summary = "Makes one library call of the matmuls that share an operand";
  let description = [{
    On a GPU, those of equal shapes become a `plan.linear_group`. Each weight stays
    where it is. Examples: test/Plan/group-products.mlir.
  }];
}

def StartEarlyPass : Suffuse_Pass<"plan-start-early"> {
  let summary = "Begins an exchange before the work in front of it";
  let description = [{
    It moves up as far as its source and the exchange before it allow. On a GPU,
    work that an all-to-all or an all-gather does not need moves behind it. A
    bucket of gradients is unpacked only when the next is ready. The wait is left
    to `plan-wait-late`. Examples: test/Plan/overlap.mlir.
  }];
}

def AssignBuffersPass : Suffuse_Pass<"plan-assign-buffers"> {
  let summary = "Turns tensors into buffers, and ops into instructions";
  let description = [{
    A rank's buffers are packed into one arena by their lifetimes. A value that
    is wanted elsewhere is copied. Examples: test/Plan/buffers.mlir.
  }];
}

def WaitLatePass : Suffuse_Pass<"plan-wait-late"> {
  let summary = "Waits for an exchange only when its memory is needed";
  let description = [{
    The wait goes before the first instruction that touches the target or writes
    the source. Only a send between stages may outlast a branch or a step.
    Examples: test/Plan/overlap.mlir.
  }];
}

def WorkInPlacePass : Suffuse_Pass<"plan-work-in-place"> {
  let summary = "Lets a CPU's kernels use a part of a port where it lies";
  let description = [{
    A rank's part that has gaps in the whole tensor would be copied in or out. So
    each kernel that uses it gets a second form, which skips the gaps. Examples:
    test/Plan/work-in-place.mlir.
  }];
}

def VerifyExchangesPass : Suffuse_Pass<"plan-verify-exchanges"> {
  let summary = "Proves that the ranks' exchanges match and cannot deadlock";
  let description = [{
    Each rank must start every route of which it holds a part, in the same loops
    and branches as its peers, and one order must agree with all ranks.
    Examples: test/Plan/verify-exchanges.mlir.
  }];
}

class Suffuse_EmitPass<string name> : Pass<name, "::mlir::ModuleOp"> {
  let dependentDialects = [
    "::mlir::arith::ArithDialect", "::mlir::func::FuncDialect",
    "::mlir::math::MathDialect", "::mlir::memref::MemRefDialect",
    "::mlir::scf::SCFDialect", "::mlir::vector::VectorDialect"];
}

def EmitTablesPass : Suffuse_EmitPass<"emit-tables"> {
  let summary = "Writes tables as functions of the nested module @host";
  let description = [{
    Each computes one step's row of coefficients, on the host under either
    target. Examples: test/Emit/cpu.mlir.
  }];
}

def EmitCpuPass : Suffuse_EmitPass<"emit-cpu"> {
  let summary = "Writes kernels as vector loops, in the nested module @host";
  let description = [{
    A task is a chunk of a few thousand elements. The contiguous dimension goes
    in whole vectors, and then one masked vector. Examples: test/Emit/cpu.mlir.
  }];
}

def EmitCudaPass : Suffuse_EmitPass<"emit-cuda"> {
  let summary = "Writes kernels as GPU functions, in the nested module @device";
  let description = [{
    A row that fits in a team's registers is read once, however many sweeps use
    it. Examples: test/Emit/cuda.mlir.
  }];
  let dependentDialects = [
    "::mlir::LLVM::LLVMDialect", "::mlir::NVVM::NVVMDialect",
    "::mlir::arith::ArithDialect", "::mlir::gpu::GPUDialect",
    "::mlir::math::MathDialect", "::mlir::memref::MemRefDialect",
    "::mlir::scf::SCFDialect", "::mlir::vector::VectorDialect"];
}

def LowerPass : Suffuse_Pass<"emit-lower"> {
  let summary = "Lowers @host and @device to the LLVM and NVVM dialects";
  let description = [{
    Elementary functions become inline code, and host functions get the
    signatures that the runtime calls. Examples: test/Emit/tail.mlir.
  }];
  let dependentDialects = [
    "::mlir::LLVM::LLVMDialect", "::mlir::NVVM::NVVMDialect",
    "::mlir::cf::ControlFlowDialect", "::mlir::math::MathDialect",
    "::mlir::vector::VectorDialect"];
}

def VerifyPass : Suffuse_Pass<"suffuse-verify"> {
  let summary = "Rejects what should be gone after a phase";
  let description = [{
    It ends every phase of the pipeline. Examples: test/Compiler/verify-infer.mlir.
  }];
  let options = [Option<"after", "after", "std::string", "\"\"",
                        "The phase that has just run">];
}

#endif // SUFFUSE_PASSES_TD
