// RUN: suffuse-opt %s --suffuse-infer --mlir-print-local-scope | FileCheck %s

dist.mesh @mesh = <["h" = 3]>
#rows = #dist.layout<@mesh, [{"h"}, {}]>
#columns = #dist.layout<@mesh, [{}, {"h"}]>

// CHECK-LABEL: func @shaped_like_an_argument
// CHECK-SAME: -> tensor<31x31xf32, #dist.layout<@mesh, [{"h"}, {}]>>
// CHECK: dist.reshard
func.func @shaped_like_an_argument(%x: tensor<31x31xf32> {dist.layout = #rows}) -> tensor<31x31xf32> {
  %y = graph.transpose %x dims [1, 0] : tensor<31x31xf32> -> tensor<31x31xf32>
  return %y : tensor<31x31xf32>
}

// CHECK-LABEL: func @of_another_shape
// CHECK-SAME: -> tensor<20x31xf32, #dist.layout<@mesh, [{}, {"h"}]>>
// CHECK-NOT: dist.reshard
func.func @of_another_shape(%x: tensor<31x20xf32> {dist.layout = #rows}) -> tensor<20x31xf32> {
  %y = graph.transpose %x dims [1, 0] : tensor<31x20xf32> -> tensor<20x31xf32>
  return %y : tensor<20x31xf32>
}

// CHECK-LABEL: func @with_its_own_layout
// CHECK-SAME: -> tensor<31x31xf32, #dist.layout<@mesh, [{}, {"h"}]>>
func.func @with_its_own_layout(%x: tensor<31x31xf32> {dist.layout = #rows}) -> (tensor<31x31xf32> {dist.layout = #columns}) {
  return %x : tensor<31x31xf32>
}

// CHECK-LABEL: func @constrained
// CHECK-SAME: -> tensor<31x31xf32, #dist.layout<@mesh, [{}, {"h"}]>>
func.func @constrained(%x: tensor<31x31xf32> {dist.layout = #rows}) -> tensor<31x31xf32> {
  %y = dist.constrain %x : tensor<31x31xf32> to #columns
  return %y : tensor<31x31xf32>
}
