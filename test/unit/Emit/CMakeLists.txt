suffuse_unit_test(EmitMathTest
  SOURCES ConversionTest.cpp ExpandTest.cpp FunctionTest.cpp RandomTest.cpp TestKernel.cpp
  LINKS SuffuseEmitMath MLIRExecutionEngineShared)
suffuse_use_mlir(EmitMathTest)
