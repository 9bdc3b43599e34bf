suffuse_unit_test(EmitMathTest
  SOURCES ConversionTest.cpp ExpandTest.cpp FunctionTest.cpp RandomTest.cpp TestKernel.cpp
  LINKS SuffuseEmitMath MLIRExecutionEngineShared)
suffuse_use_mlir(EmitMathTest)
# The precompiled header was built with -fPIC, and clang rejects it under -fPIE.
set_target_properties(EmitMathTest PROPERTIES POSITION_INDEPENDENT_CODE OFF)
target_compile_options(EmitMathTest PRIVATE -fPIC)
