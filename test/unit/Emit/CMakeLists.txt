suffuse_unit_test(EmitMathTest
  SOURCES ConversionTest.cpp ExpandTest.cpp FunctionTest.cpp RandomTest.cpp TestKernel.cpp
  LINKS SuffuseEmitMath MLIRExecutionEngineShared)
suffuse_use_mlir(EmitMathTest)
if(SUFFUSE_SANITIZE)
  # This check reads the bytes before a function, and a just-in-time one may start its mapping.
  target_compile_options(EmitMathTest PRIVATE -fno-sanitize=function)
endif()
