suffuse_tablegen(Passes.td Passes.h.inc -gen-pass-decls -name Suffuse)
suffuse_tablegen(OpInterfaces.td OpInterfaces.h.inc -gen-op-interface-decls)
suffuse_tablegen(OpInterfaces.td OpInterfaces.cpp.inc -gen-op-interface-defs)
suffuse_library(SuffuseOpInterfaces SOURCES OpInterfaces.cpp LINKS SuffusePlanDialect)

# The phases, in order. Each may use those before it and none after.
suffuse_library(SuffuseExpand
  SOURCES Expand/CheckInput.cpp Expand/CheckStages.cpp Expand/Expand.cpp Expand/Inline.cpp
          Expand/ResizeMesh.cpp Expand/SetTarget.cpp Expand/State.cpp
          Expand/Gradients/ConvTranspose.cpp Expand/Gradients/Differentiate.cpp
          Expand/Gradients/ElementwiseRules.cpp Expand/Gradients/ProductRules.cpp
          Expand/Gradients/ReductionRules.cpp Expand/Gradients/ViewRules.cpp
          Expand/Sampling/DiffusersSchedule.cpp Expand/Sampling/DiffusersStep.cpp
          Expand/Sampling/ExponentialStep.cpp Expand/Sampling/Limit.cpp
          Expand/Sampling/TabulatedSchedule.cpp Expand/Sampling/TabulatedStep.cpp
          Expand/Sampling/FlowStep.cpp Expand/Sampling/Formula.cpp Expand/Sampling/Guidance.cpp
          Expand/Sampling/Loop.cpp Expand/Sampling/Scheduler.cpp Expand/Sampling/Solver.cpp
          Expand/Sampling/StepCache.cpp Expand/Sampling/Table.cpp
          Expand/Vectorise/BatchBuilder.cpp Expand/Vectorise/BatchRules.cpp
          Expand/Vectorise/Divergence.cpp
          Expand/Vectorise/Map.cpp Expand/Vectorise/MeshAxes.cpp Expand/Vectorise/Vectorise.cpp
  LINKS SuffuseSamplerDialect SuffuseOpInterfaces)
suffuse_library(SuffuseSimplify
  SOURCES Simplify/ApproximateSigmoids.cpp Simplify/Canonicalize.cpp Simplify/ExactSum.cpp
          Simplify/FoldUpsampling.cpp Simplify/Hoist.cpp Simplify/MakeExact.cpp Simplify/Moments.cpp
          Simplify/Quantize.cpp
  LINKS SuffuseExpand)
suffuse_library(SuffuseInfer
  SOURCES Infer/BeamSearch.cpp Infer/CheckBatch.cpp Infer/CostModel.cpp Infer/Infer.cpp
          Infer/LayoutSearch.cpp Infer/MarkStages.cpp Infer/Network.cpp Infer/Options.cpp
          Infer/Partitions.cpp Infer/Pooling.cpp Infer/Problem.cpp Infer/Reasons.cpp
          Infer/Rule.cpp Infer/RuleTable.cpp
          Infer/StreamStages.cpp Infer/Strict.cpp Infer/VerifyRule.cpp
  LINKS SuffuseOpInterfaces)
suffuse_library(SuffuseCollect
  SOURCES Collect/AgreeOnBranches.cpp
          Collect/BucketGradients.cpp Collect/Collect.cpp Collect/Merge.cpp Collect/MinCut.cpp
          Collect/PlaceStages.cpp Collect/PoolWeights.cpp Collect/SavedValues.cpp
          Collect/SplitPasses.cpp Collect/Wavefront.cpp
  LINKS SuffuseInfer)
suffuse_library(SuffuseLocalise
  SOURCES Localise/AttendByScores.cpp Localise/Decompose.cpp Localise/Digits.cpp
          Localise/ExchangeBeforeNorms.cpp Localise/FitAttention.cpp Localise/FitExact.cpp
          Localise/FitGradients.cpp Localise/FitLibraries.cpp Localise/LibraryAttention.cpp
          Localise/PartialAttention.cpp
          Localise/LocalForms.cpp Localise/LocalOps.cpp Localise/Localise.cpp Localise/Moves.cpp
          Localise/Ring.cpp Localise/RingGrad.cpp Localise/SinkWidening.cpp
          Localise/SplitInteriors.cpp Localise/Taps.cpp Localise/WidenedWeights.cpp
  LINKS SuffuseInfer SuffuseSimplify)
suffuse_library(SuffuseOrder
  SOURCES Order/Order.cpp Order/OrderRules.cpp
  LINKS SuffuseOpInterfaces)
suffuse_library(SuffuseFuse
  SOURCES Fuse/Anchors.cpp Fuse/CollapseDims.cpp Fuse/Fuse.cpp Fuse/FuseActivations.cpp
          Fuse/FuseBiases.cpp Fuse/Groups.cpp Fuse/IndexMaps.cpp Fuse/JoinInPlace.cpp
          Fuse/KernelBuilder.cpp Fuse/NarrowInputs.cpp Fuse/OutlinePrepare.cpp
          Fuse/ProductTiling.cpp Fuse/ScalarOps.cpp Fuse/SinkConcats.cpp
          Fuse/SplitReductions.cpp Fuse/Storage.cpp
          Fuse/TileFilterGrads.cpp Fuse/TileProducts.cpp Fuse/TileSums.cpp
  LINKS SuffuseLocalise)
suffuse_library(SuffusePlan
  SOURCES Plan/AssignBuffers.cpp Plan/GroupProducts.cpp Plan/LibraryCalls.cpp Plan/MemoryPlan.cpp
          Plan/StartEarly.cpp Plan/VerifyExchanges.cpp Plan/WaitLate.cpp Plan/WorkInPlace.cpp
  LINKS SuffuseOpInterfaces)
add_subdirectory(Emit)

suffuse_library(SuffuseCompiler
  SOURCES Compiler/Compiler.cpp Compiler/DeepStack.cpp Compiler/MemoryLimit.cpp
          Compiler/Pipeline.cpp Compiler/Source.cpp Compiler/Verify.cpp
  LINKS SuffuseExpand SuffuseSimplify SuffuseInfer SuffuseCollect SuffuseLocalise
        SuffuseOrder SuffuseFuse SuffusePlan SuffuseEmit SuffuseReport)
