suffuse_tablegen(Passes.td Passes.h.inc -gen-pass-decls -name Suffuse)

# The phases, in order. Each may use those before it and none after.
suffuse_library(SuffuseExpand
  SOURCES Expand/CheckInput.cpp Expand/DiffusersSchedule.cpp Expand/DiffusersStep.cpp
          Expand/Expand.cpp Expand/FlowStep.cpp Expand/Formula.cpp Expand/Guidance.cpp
          Expand/Inline.cpp Expand/Loop.cpp Expand/Map.cpp Expand/MeshAxes.cpp
          Expand/ResizeMesh.cpp Expand/Scheduler.cpp Expand/Solver.cpp Expand/Table.cpp
          Expand/Vectorise.cpp
  LINKS SuffuseSamplerDialect SuffusePlanDialect)
suffuse_library(SuffuseSimplify SOURCES Simplify/Hoist.cpp LINKS SuffusePlanDialect)
suffuse_library(SuffuseInfer
  SOURCES Infer/CheckBatch.cpp Infer/CostModel.cpp Infer/Infer.cpp Infer/Links.cpp
          Infer/Network.cpp Infer/Options.cpp Infer/Partitions.cpp Infer/Problem.cpp
          Infer/Reasons.cpp Infer/Rule.cpp Infer/RuleTable.cpp Infer/Search.cpp
          Infer/Solver.cpp Infer/Strict.cpp Infer/VerifyRule.cpp
  LINKS SuffusePlanDialect)
suffuse_library(SuffuseCollect SOURCES Collect/Collect.cpp Collect/Merge.cpp LINKS SuffuseInfer)
suffuse_library(SuffuseStage
  SOURCES Stage/Check.cpp Stage/Mark.cpp Stage/Place.cpp Stage/StageMap.cpp
          Stage/Stream.cpp Stage/Wavefront.cpp
  LINKS SuffuseInfer)
suffuse_library(SuffuseLocalise
  SOURCES Localise/Decompose.cpp Localise/FitLibraries.cpp Localise/LocalOps.cpp
          Localise/Localise.cpp Localise/Moves.cpp Localise/Ring.cpp
          Localise/SplitInteriors.cpp
  LINKS SuffuseInfer)
suffuse_library(SuffuseOrder SOURCES Order/Order.cpp LINKS SuffusePlanDialect)
suffuse_library(SuffuseFuse
  SOURCES Fuse/Anchors.cpp Fuse/CollapseDims.cpp Fuse/Fuse.cpp Fuse/Groups.cpp
          Fuse/IndexMaps.cpp Fuse/KernelBuilder.cpp Fuse/OutlinePrepare.cpp
          Fuse/ProductTiling.cpp Fuse/ScalarOps.cpp Fuse/SplitReductions.cpp
          Fuse/FuseBiases.cpp Fuse/TileProducts.cpp
  LINKS SuffusePlanDialect)
suffuse_library(SuffusePlan
  SOURCES Plan/AssignBuffers.cpp Plan/MemoryPlan.cpp Plan/StartEarly.cpp
          Plan/VerifyExchanges.cpp Plan/WaitLate.cpp
  LINKS SuffusePlanDialect)
add_subdirectory(Emit)

suffuse_library(SuffuseCompiler
  SOURCES Compiler/Compiler.cpp Compiler/DeepStack.cpp Compiler/MemoryLimit.cpp
          Compiler/Pipeline.cpp Compiler/Source.cpp Compiler/Verify.cpp
  LINKS SuffuseExpand SuffuseSimplify SuffuseInfer SuffuseCollect SuffuseLocalise
        SuffuseStage SuffuseOrder SuffuseFuse SuffusePlan SuffuseEmit)
