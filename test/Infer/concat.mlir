// RUN: suffuse-opt %s --suffuse-infer --mlir-print-local-scope \
// RUN:   | FileCheck %s --implicit-check-not=dist.reshard --implicit-check-not=dist.constrain

dist.mesh @mesh = <["h" = 3]>

// CHECK-LABEL: func @other_dimension_forwards(
// CHECK-SAME: %arg0: tensor<7x2xf32, #dist.layout<@mesh, [{"h"}, {}]>>
// CHECK-SAME: %arg1: tensor<7x3xf32, #dist.layout<@mesh, [{"h"}, {}]>>
// CHECK-SAME: -> tensor<7x5xf32, #dist.layout<@mesh, [{"h"}, {}]>>
func.func @other_dimension_forwards(
    %x: tensor<7x2xf32> {dist.layout = #dist.layout<@mesh, [{"h"}, {}]>},
    %w: tensor<7x3xf32>) -> tensor<7x5xf32> {
  %y = graph.concat %x, %w dim 1 : (tensor<7x2xf32>, tensor<7x3xf32>) -> tensor<7x5xf32>
  return %y : tensor<7x5xf32>
}

// CHECK-LABEL: func @other_dimension_backwards(
// CHECK-SAME: %arg0: tensor<7x2xf32, #dist.layout<@mesh, [{"h"}, {}]>>
// CHECK-SAME: %arg1: tensor<7x3xf32, #dist.layout<@mesh, [{"h"}, {}]>>
// CHECK-SAME: -> tensor<7x5xf32, #dist.layout<@mesh, [{"h"}, {}]>>
func.func @other_dimension_backwards(
    %x: tensor<7x2xf32>,
    %w: tensor<7x3xf32>)
    -> (tensor<7x5xf32> {dist.layout = #dist.layout<@mesh, [{"h"}, {}]>}) {
  %y = graph.concat %x, %w dim 1 : (tensor<7x2xf32>, tensor<7x3xf32>) -> tensor<7x5xf32>
  return %y : tensor<7x5xf32>
}

// Each input is split where the result is.
// CHECK-LABEL: func @split_dimension_backwards(
// CHECK-SAME: %arg0: tensor<4xf32, #dist.layout<@mesh, [{"h": [0:4], [], []}]>>
// CHECK-SAME: %arg1: tensor<7xf32, #dist.layout<@mesh, [{"h": [], [0:4], [4:7]}]>>
func.func @split_dimension_backwards(
    %x: tensor<4xf32>,
    %w: tensor<7xf32>)
    -> (tensor<11xf32> {dist.layout = #dist.layout<@mesh, [{"h"}]>}) {
  %y = graph.concat %x, %w dim 0 : (tensor<4xf32>, tensor<7xf32>) -> tensor<11xf32>
  return %y : tensor<11xf32>
}

// Each rank joins the shards that it has.
// CHECK-LABEL: func @two_segments(
// CHECK-SAME: -> tensor<12xf32, #dist.layout<@mesh, [{"h": [0:2, 5:8], [2:4, 8:11], [4:5, 11:12]}]>>
func.func @two_segments(
    %x: tensor<5xf32> {dist.layout = #dist.layout<@mesh, [{"h"}]>},
    %w: tensor<7xf32> {dist.layout = #dist.layout<@mesh, [{"h"}]>})
    -> (tensor<12xf32> {dist.layout = #dist.layout<@mesh, [{"h": [0:2, 5:8], [2:4, 8:11], [4:5, 11:12]}]>}) {
  %y = graph.concat %x, %w dim 0 : (tensor<5xf32>, tensor<7xf32>) -> tensor<12xf32>
  return %y : tensor<12xf32>
}
