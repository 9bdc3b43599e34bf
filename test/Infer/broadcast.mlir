// RUN: suffuse-opt %s --suffuse-infer --mlir-print-local-scope \
// RUN:   | FileCheck %s --implicit-check-not=dist.reshard --implicit-check-not=dist.constrain

dist.mesh @mesh = <["h" = 3]>

// CHECK-LABEL: func @kept_dimension_forwards(
// CHECK-SAME: %arg0: tensor<7xf32, #dist.layout<@mesh, [{"h"}]>>
// CHECK-SAME: -> tensor<2x7x5xf32, #dist.layout<@mesh, [{}, {"h"}, {}]>>
func.func @kept_dimension_forwards(
    %x: tensor<7xf32> {dist.layout = #dist.layout<@mesh, [{"h"}]>}) -> tensor<2x7x5xf32> {
  %y = graph.broadcast %x dims [1] : tensor<7xf32> -> tensor<2x7x5xf32>
  return %y : tensor<2x7x5xf32>
}

// CHECK-LABEL: func @kept_dimension_backwards(
// CHECK-SAME: %arg0: tensor<7xf32, #dist.layout<@mesh, [{"h"}]>>
// CHECK-SAME: -> tensor<2x7x5xf32, #dist.layout<@mesh, [{}, {"h"}, {}]>>
func.func @kept_dimension_backwards(
    %x: tensor<7xf32>)
    -> (tensor<2x7x5xf32> {dist.layout = #dist.layout<@mesh, [{}, {"h"}, {}]>}) {
  %y = graph.broadcast %x dims [1] : tensor<7xf32> -> tensor<2x7x5xf32>
  return %y : tensor<2x7x5xf32>
}

// Each rank repeats the one row for itself.
// CHECK-LABEL: func @stretched_dimension(
// CHECK-SAME: %arg0: tensor<1x5xf32, #dist.layout<@mesh, [{}, {}]>>
func.func @stretched_dimension(
    %x: tensor<1x5xf32>)
    -> (tensor<7x5xf32> {dist.layout = #dist.layout<@mesh, [{"h"}, {}]>}) {
  %y = graph.broadcast %x dims [0, 1] : tensor<1x5xf32> -> tensor<7x5xf32>
  return %y : tensor<7x5xf32>
}
