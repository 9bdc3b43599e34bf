add_subdirectory(Math)

find_package(LLD REQUIRED CONFIG HINTS ${LLVM_LIBRARY_DIR}/cmake/lld)

suffuse_library(SuffuseEmit
  SOURCES BundleWriter.cpp CodeGen.cpp LaneEmitter.cpp
          Cpu/EmitCpu.cpp Cpu/KernelLoops.cpp Cpu/Link.cpp Cpu/LowerHost.cpp
          Cpu/Processor.cpp
  LINKS SuffusePlanDialect SuffuseEmitMath SuffuseBundle lldELF lldCommon)
