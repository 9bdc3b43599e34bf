add_subdirectory(Math)

find_package(LLD REQUIRED CONFIG HINTS ${LLVM_LIBRARY_DIR}/cmake/lld)

suffuse_library(SuffuseEmit
  SOURCES Attention.cpp AttentionGrad.cpp Backend.cpp BundleWriter.cpp CodeGen.cpp
          ExprEmitter.cpp LaneEmitter.cpp Lower.cpp MatrixEmitter.cpp Scatter.cpp ScratchFile.cpp
          Cpu/CacheHints.cpp Cpu/CpuAttention.cpp Cpu/CpuAttentionGrad.cpp Cpu/CpuFilterGrad.cpp
          Cpu/CpuFactors.cpp Cpu/CpuFilter.cpp Cpu/CpuProduct.cpp Cpu/EmitCpu.cpp Cpu/KeptValues.cpp
          Cuda/Contraction.cpp Cuda/CudaAttentionGrad.cpp Cuda/TensorCores.cpp
          Cuda/EmitCuda.cpp Cuda/Gpu.cpp Cuda/ScalarAttention.cpp Cuda/TeamReduction.cpp
          Cuda/TensorCoreAttention.cpp Cuda/ThreadCode.cpp Cuda/ThreadMap.cpp
          Cuda/WarpAttention.cpp
          Host/EmitTables.cpp Host/Host.cpp Host/Link.cpp Host/Processor.cpp
  LINKS SuffusePlanDialect SuffuseEmitMath SuffuseBundle lldELF lldCommon)
