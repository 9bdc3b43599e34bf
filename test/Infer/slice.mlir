// RUN: suffuse-opt %s --suffuse-infer --mlir-print-local-scope \
// RUN:   | FileCheck %s --implicit-check-not=dist.reshard --implicit-check-not=dist.constrain

dist.mesh @mesh = <["h" = 3]>

// CHECK-LABEL: func @other_dimension_forwards(
// CHECK-SAME: %arg0: tensor<7x5xf32, #dist.layout<@mesh, [{"h"}, {}]>>
// CHECK-SAME: -> tensor<7x2xf32, #dist.layout<@mesh, [{"h"}, {}]>>
func.func @other_dimension_forwards(
    %x: tensor<7x5xf32> {dist.layout = #dist.layout<@mesh, [{"h"}, {}]>}) -> tensor<7x2xf32> {
  %y = graph.slice %x start [0, 1] step [1, 2] : tensor<7x5xf32> -> tensor<7x2xf32>
  return %y : tensor<7x2xf32>
}

// CHECK-LABEL: func @other_dimension_backwards(
// CHECK-SAME: %arg0: tensor<7x5xf32, #dist.layout<@mesh, [{"h"}, {}]>>
// CHECK-SAME: -> tensor<7x2xf32, #dist.layout<@mesh, [{"h"}, {}]>>
func.func @other_dimension_backwards(
    %x: tensor<7x5xf32>)
    -> (tensor<7x2xf32> {dist.layout = #dist.layout<@mesh, [{"h"}, {}]>}) {
  %y = graph.slice %x start [0, 1] step [1, 2] : tensor<7x5xf32> -> tensor<7x2xf32>
  return %y : tensor<7x2xf32>
}

// Each rank crops what it has.
// CHECK-LABEL: func @crop_forwards(
// CHECK-SAME: -> tensor<8xf32, #dist.layout<@mesh, [{"h": [0:3], [3:7], [7:8]}]>>
// CHECK: dist.reshard {{.*}} -> tensor<10xf32, #dist.layout<@mesh, [{"h": [1:4], [4:8], [8:9]}]>>
func.func @crop_forwards(
    %x: tensor<10xf32> {dist.layout = #dist.layout<@mesh, [{"h"}]>}) -> tensor<8xf32> {
  %y = graph.slice %x start [1] step [1] : tensor<10xf32> -> tensor<8xf32>
  return %y : tensor<8xf32>
}

// The input stays whole, with its cuts where the result has them.
// CHECK-LABEL: func @crop_backwards(
// CHECK-SAME: %arg0: tensor<10xf32, #dist.layout<@mesh, [{"h": [0:4], [4:7], [7:10]}]>>
// CHECK: dist.reshard {{.*}} -> tensor<10xf32, #dist.layout<@mesh, [{"h": [1:4], [4:7], [7:9]}]>>
func.func @crop_backwards(
    %x: tensor<10xf32>)
    -> (tensor<8xf32> {dist.layout = #dist.layout<@mesh, [{"h"}]>}) {
  %y = graph.slice %x start [1] step [1] : tensor<10xf32> -> tensor<8xf32>
  return %y : tensor<8xf32>
}
