suffuse_unit_test(ApiTest SOURCES ApiTest.cpp LINKS Suffuse::Compiler)
