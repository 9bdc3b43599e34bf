// RUN: suffuse-opt %s --suffuse-infer --suffuse-collect --mlir-print-local-scope \
// RUN:   | FileCheck %s --implicit-check-not="= dist."

dist.mesh @mesh = <["h" = 3]>
#columns = #dist.layout<@mesh, [{}, {"h"}]>

// A rank's columns become one segment for each row, and columns again.
// CHECK-LABEL: func @through_reshapes(
// CHECK: graph.iota {{.*}} : tensor<14xi64, #dist.layout<@mesh, [{"h": [0:3, 7:10], [3:6, 10:13], [6:7, 13:14]}]>>
// CHECK: return {{.*}} : tensor<2x7xi64, #dist.layout<@mesh, [{}, {"h"}]>>
func.func @through_reshapes(%x: tensor<2x7xi64> {dist.layout = #columns}) -> tensor<2x7xi64> {
  %flat = graph.reshape %x : tensor<2x7xi64> -> tensor<14xi64>
  %places = graph.iota strides [1] : tensor<14xi64>
  %sum = arith.addi %flat, %places : tensor<14xi64>
  %y = graph.reshape %sum : tensor<14xi64> -> tensor<2x7xi64>
  return %y : tensor<2x7xi64>
}

// CHECK-LABEL: func @joined_and_parted(
// CHECK: math.tanh {{.*}} : tensor<9x12xf32, #dist.layout<@mesh, [{}, {"h": [0:2, 5:8], [2:4, 8:11], [4:5, 11:12]}]>>
// CHECK: = dist.local_slice
// CHECK: return {{.*}} : tensor<9x7xf32, #dist.layout<@mesh, [{}, {"h"}]>>
func.func @joined_and_parted(%text: tensor<9x5xf32> {dist.layout = #columns},
                             %image: tensor<9x7xf32> {dist.layout = #columns}) -> tensor<9x7xf32> {
  %joint = graph.concat %text, %image dim 1 : (tensor<9x5xf32>, tensor<9x7xf32>) -> tensor<9x12xf32>
  %mixed = math.tanh %joint : tensor<9x12xf32>
  %y = graph.slice %mixed start [0, 5] step [1, 1] : tensor<9x12xf32> -> tensor<9x7xf32>
  return %y : tensor<9x7xf32>
}
