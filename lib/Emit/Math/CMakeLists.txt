suffuse_library(SuffuseEmitMath SOURCES
  Conversion.cpp
  Expand.cpp
  Exponential.cpp
  Expr.cpp
  Logarithm.cpp
  Power.cpp
  Random.cpp
  Trigonometric.cpp)
