// RUN: suffuse-opt %s --suffuse-infer --mlir-print-local-scope \
// RUN:   | FileCheck %s --implicit-check-not=dist.reshard --implicit-check-not=dist.constrain

dist.mesh @mesh = <["h" = 3]>

// Each shard gains an element on its inner sides.
// CHECK-LABEL: func @halo_forwards(
// CHECK-SAME: -> tensor<1x4x10xf32, #dist.layout<@mesh, [{}, {}, {"h"}]>>
// CHECK: dist.reshard {{.*}} -> tensor<1x2x10xf32, #dist.layout<@mesh, [{}, {}, {"h": [0:5], [3:9], [7:10]}]>>
func.func @halo_forwards(
    %x: tensor<1x2x10xf32> {dist.layout = #dist.layout<@mesh, [{}, {}, {"h"}]>},
    %w: tensor<4x2x3xf32>) -> tensor<1x4x10xf32> {
  %y = graph.conv %x, %w pad [1] [1] : (tensor<1x2x10xf32>, tensor<4x2x3xf32>) -> tensor<1x4x10xf32>
  return %y : tensor<1x4x10xf32>
}

// An input that is free to choose is whole on each rank, which then takes its window.
// CHECK-LABEL: func @halo_backwards(
// CHECK-SAME: %arg0: tensor<1x2x10xf32, #dist.layout<@mesh, [{}, {}, {}]>>
// CHECK: dist.reshard %arg0 {{.*}} -> tensor<1x2x10xf32, #dist.layout<@mesh, [{}, {}, {"h": [0:5], [3:9], [7:10]}]>>
// CHECK-NEXT: graph.conv {{.*}} -> tensor<1x4x10xf32, #dist.layout<@mesh, [{}, {}, {"h"}]>>
func.func @halo_backwards(
    %x: tensor<1x2x10xf32>,
    %w: tensor<4x2x3xf32>)
    -> (tensor<1x4x10xf32> {dist.layout = #dist.layout<@mesh, [{}, {}, {"h"}]>}) {
  %y = graph.conv %x, %w pad [1] [1] : (tensor<1x2x10xf32>, tensor<4x2x3xf32>) -> tensor<1x4x10xf32>
  return %y : tensor<1x4x10xf32>
}

// Windows that do not overlap need no halo.
// CHECK-LABEL: func @patches_forwards(
// CHECK-SAME: %arg0: tensor<1x2x14xf32, #dist.layout<@mesh, [{}, {}, {"h": [0:6], [6:12], [12:14]}]>>
// CHECK-SAME: %arg1: tensor<4x2x2xf32, #dist.layout<@mesh, [{}, {}, {}]>>
// CHECK-SAME: -> tensor<1x4x7xf32, #dist.layout<@mesh, [{}, {}, {"h"}]>>
func.func @patches_forwards(
    %x: tensor<1x2x14xf32> {dist.layout = #dist.layout<@mesh, [{}, {}, {"h": [0:6], [6:12], [12:14]}]>},
    %w: tensor<4x2x2xf32>) -> tensor<1x4x7xf32> {
  %y = graph.conv %x, %w stride [2] : (tensor<1x2x14xf32>, tensor<4x2x2xf32>) -> tensor<1x4x7xf32>
  return %y : tensor<1x4x7xf32>
}

// CHECK-LABEL: func @patches_backwards(
// CHECK-SAME: %arg0: tensor<1x2x14xf32, #dist.layout<@mesh, [{}, {}, {"h": [0:6], [6:12], [12:14]}]>>
// CHECK-SAME: %arg1: tensor<4x2x2xf32, #dist.layout<@mesh, [{}, {}, {}]>>
// CHECK-SAME: -> tensor<1x4x7xf32, #dist.layout<@mesh, [{}, {}, {"h"}]>>
func.func @patches_backwards(
    %x: tensor<1x2x14xf32>,
    %w: tensor<4x2x2xf32>)
    -> (tensor<1x4x7xf32> {dist.layout = #dist.layout<@mesh, [{}, {}, {"h"}]>}) {
  %y = graph.conv %x, %w stride [2] : (tensor<1x2x14xf32>, tensor<4x2x2xf32>) -> tensor<1x4x7xf32>
  return %y : tensor<1x4x7xf32>
}

// CHECK-LABEL: func @depthwise_forwards(
// CHECK-SAME: %arg0: tensor<1x7x5xf32, #dist.layout<@mesh, [{}, {"h"}, {}]>>
// CHECK-SAME: %arg1: tensor<7x1x3xf32, #dist.layout<@mesh, [{"h"}, {}, {}]>>
// CHECK-SAME: -> tensor<1x7x3xf32, #dist.layout<@mesh, [{}, {"h"}, {}]>>
func.func @depthwise_forwards(
    %x: tensor<1x7x5xf32> {dist.layout = #dist.layout<@mesh, [{}, {"h"}, {}]>},
    %w: tensor<7x1x3xf32>) -> tensor<1x7x3xf32> {
  %y = graph.conv %x, %w : (tensor<1x7x5xf32>, tensor<7x1x3xf32>) -> tensor<1x7x3xf32>
  return %y : tensor<1x7x3xf32>
}

// CHECK-LABEL: func @depthwise_backwards(
// CHECK-SAME: %arg0: tensor<1x7x5xf32, #dist.layout<@mesh, [{}, {"h"}, {}]>>
// CHECK-SAME: %arg1: tensor<7x1x3xf32, #dist.layout<@mesh, [{"h"}, {}, {}]>>
// CHECK-SAME: -> tensor<1x7x3xf32, #dist.layout<@mesh, [{}, {"h"}, {}]>>
func.func @depthwise_backwards(
    %x: tensor<1x7x5xf32>,
    %w: tensor<7x1x3xf32>)
    -> (tensor<1x7x3xf32> {dist.layout = #dist.layout<@mesh, [{}, {"h"}, {}]>}) {
  %y = graph.conv %x, %w : (tensor<1x7x5xf32>, tensor<7x1x3xf32>) -> tensor<1x7x3xf32>
  return %y : tensor<1x7x3xf32>
}

// CHECK-LABEL: func @output_channels_backwards(
// CHECK-SAME: %arg0: tensor<1x2x5xf32, #dist.layout<@mesh, [{}, {}, {}]>>
// CHECK-SAME: %arg1: tensor<7x2x3xf32, #dist.layout<@mesh, [{"h"}, {}, {}]>>
// CHECK-SAME: %arg2: tensor<7xf32, #dist.layout<@mesh, [{"h"}]>>
func.func @output_channels_backwards(
    %x: tensor<1x2x5xf32>,
    %w: tensor<7x2x3xf32>,
    %b: tensor<7xf32>)
    -> (tensor<1x7x3xf32> {dist.layout = #dist.layout<@mesh, [{}, {"h"}, {}]>}) {
  %y = graph.conv %x, %w bias %b : (tensor<1x2x5xf32>, tensor<7x2x3xf32>, tensor<7xf32>) -> tensor<1x7x3xf32>
  return %y : tensor<1x7x3xf32>
}
