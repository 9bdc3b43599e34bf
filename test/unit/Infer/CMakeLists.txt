suffuse_unit_test(InferTest SOURCES OptimalityTest.cpp RandomProgram.cpp LINKS SuffuseInfer)
suffuse_use_mlir(InferTest)
