// RUN: suffuse-opt %s --suffuse-infer --mlir-print-local-scope \
// RUN:   | FileCheck %s --implicit-check-not=dist.reshard --implicit-check-not=dist.constrain

dist.mesh @mesh = <["h" = 3]>

// CHECK-LABEL: func @rms_of_rows_forwards(
// CHECK-SAME: %arg0: tensor<7x5xf32, #dist.layout<@mesh, [{"h"}, {}]>>
// CHECK-SAME: %arg1: tensor<5xf32, #dist.layout<@mesh, [{}]>>
// CHECK-SAME: -> tensor<7x5xf32, #dist.layout<@mesh, [{"h"}, {}]>>
func.func @rms_of_rows_forwards(
    %x: tensor<7x5xf32> {dist.layout = #dist.layout<@mesh, [{"h"}, {}]>},
    %w: tensor<5xf32>) -> tensor<7x5xf32> {
  %y = graph.norm rms 1 %x weight %w eps 1.0e-5 : (tensor<7x5xf32>, tensor<5xf32>) -> tensor<7x5xf32>
  return %y : tensor<7x5xf32>
}

// CHECK-LABEL: func @rms_of_rows_backwards(
// CHECK-SAME: %arg0: tensor<7x5xf32, #dist.layout<@mesh, [{"h"}, {}]>>
// CHECK-SAME: %arg1: tensor<5xf32, #dist.layout<@mesh, [{}]>>
// CHECK-SAME: -> tensor<7x5xf32, #dist.layout<@mesh, [{"h"}, {}]>>
func.func @rms_of_rows_backwards(
    %x: tensor<7x5xf32>,
    %w: tensor<5xf32>)
    -> (tensor<7x5xf32> {dist.layout = #dist.layout<@mesh, [{"h"}, {}]>}) {
  %y = graph.norm rms 1 %x weight %w eps 1.0e-5 : (tensor<7x5xf32>, tensor<5xf32>) -> tensor<7x5xf32>
  return %y : tensor<7x5xf32>
}

// The split stays, and dist-collect merges the statistics.
// CHECK-LABEL: func @layer_across_shards_forwards(
// CHECK-SAME: %arg0: tensor<2x70001xf32, #dist.layout<@mesh, [{}, {"h"}]>>
// CHECK-SAME: %arg1: tensor<70001xf32, #dist.layout<@mesh, [{"h"}]>>
// CHECK-SAME: %arg2: tensor<70001xf32, #dist.layout<@mesh, [{"h"}]>>
// CHECK-SAME: -> tensor<2x70001xf32, #dist.layout<@mesh, [{}, {"h"}]>>
func.func @layer_across_shards_forwards(
    %x: tensor<2x70001xf32> {dist.layout = #dist.layout<@mesh, [{}, {"h"}]>},
    %w: tensor<70001xf32>,
    %b: tensor<70001xf32>) -> tensor<2x70001xf32> {
  %y = graph.norm layer 1 %x weight %w bias %b eps 1.0e-5 : (tensor<2x70001xf32>, tensor<70001xf32>, tensor<70001xf32>) -> tensor<2x70001xf32>
  return %y : tensor<2x70001xf32>
}

// CHECK-LABEL: func @layer_across_shards_backwards(
// CHECK-SAME: %arg0: tensor<2x70001xf32, #dist.layout<@mesh, [{}, {"h"}]>>
// CHECK-SAME: %arg1: tensor<70001xf32, #dist.layout<@mesh, [{"h"}]>>
// CHECK-SAME: %arg2: tensor<70001xf32, #dist.layout<@mesh, [{"h"}]>>
// CHECK-SAME: -> tensor<2x70001xf32, #dist.layout<@mesh, [{}, {"h"}]>>
func.func @layer_across_shards_backwards(
    %x: tensor<2x70001xf32>,
    %w: tensor<70001xf32>,
    %b: tensor<70001xf32>)
    -> (tensor<2x70001xf32> {dist.layout = #dist.layout<@mesh, [{}, {"h"}]>}) {
  %y = graph.norm layer 1 %x weight %w bias %b eps 1.0e-5 : (tensor<2x70001xf32>, tensor<70001xf32>, tensor<70001xf32>) -> tensor<2x70001xf32>
  return %y : tensor<2x70001xf32>
}

// CHECK-LABEL: func @group_across_shards_forwards(
// CHECK-SAME: %arg0: tensor<1x6x70001xf32, #dist.layout<@mesh, [{}, {}, {"h"}]>>
// CHECK-SAME: %arg1: tensor<6xf32, #dist.layout<@mesh, [{}]>>
// CHECK-SAME: -> tensor<1x6x70001xf32, #dist.layout<@mesh, [{}, {}, {"h"}]>>
func.func @group_across_shards_forwards(
    %x: tensor<1x6x70001xf32> {dist.layout = #dist.layout<@mesh, [{}, {}, {"h"}]>},
    %w: tensor<6xf32>) -> tensor<1x6x70001xf32> {
  %y = graph.norm group 2 %x weight %w eps 1.0e-5 : (tensor<1x6x70001xf32>, tensor<6xf32>) -> tensor<1x6x70001xf32>
  return %y : tensor<1x6x70001xf32>
}

// CHECK-LABEL: func @group_across_shards_backwards(
// CHECK-SAME: %arg0: tensor<1x6x70001xf32, #dist.layout<@mesh, [{}, {}, {"h"}]>>
// CHECK-SAME: %arg1: tensor<6xf32, #dist.layout<@mesh, [{}]>>
// CHECK-SAME: -> tensor<1x6x70001xf32, #dist.layout<@mesh, [{}, {}, {"h"}]>>
func.func @group_across_shards_backwards(
    %x: tensor<1x6x70001xf32>,
    %w: tensor<6xf32>)
    -> (tensor<1x6x70001xf32> {dist.layout = #dist.layout<@mesh, [{}, {}, {"h"}]>}) {
  %y = graph.norm group 2 %x weight %w eps 1.0e-5 : (tensor<1x6x70001xf32>, tensor<6xf32>) -> tensor<1x6x70001xf32>
  return %y : tensor<1x6x70001xf32>
}

// Five groups of two channels: no cut falls inside one.
// CHECK-LABEL: func @whole_groups_forwards(
// CHECK-SAME: %arg0: tensor<1x10x7xf32, #dist.layout<@mesh, [{}, {"h"}, {}]>>
// CHECK-SAME: %arg1: tensor<10xf32, #dist.layout<@mesh, [{"h"}]>>
// CHECK-SAME: -> tensor<1x10x7xf32, #dist.layout<@mesh, [{}, {"h"}, {}]>>
func.func @whole_groups_forwards(
    %x: tensor<1x10x7xf32> {dist.layout = #dist.layout<@mesh, [{}, {"h"}, {}]>},
    %w: tensor<10xf32>) -> tensor<1x10x7xf32> {
  %y = graph.norm group 5 %x weight %w eps 1.0e-5 : (tensor<1x10x7xf32>, tensor<10xf32>) -> tensor<1x10x7xf32>
  return %y : tensor<1x10x7xf32>
}

// CHECK-LABEL: func @whole_groups_backwards(
// CHECK-SAME: %arg0: tensor<1x10x7xf32, #dist.layout<@mesh, [{}, {"h"}, {}]>>
// CHECK-SAME: %arg1: tensor<10xf32, #dist.layout<@mesh, [{"h"}]>>
// CHECK-SAME: -> tensor<1x10x7xf32, #dist.layout<@mesh, [{}, {"h"}, {}]>>
func.func @whole_groups_backwards(
    %x: tensor<1x10x7xf32>,
    %w: tensor<10xf32>)
    -> (tensor<1x10x7xf32> {dist.layout = #dist.layout<@mesh, [{}, {"h"}, {}]>}) {
  %y = graph.norm group 5 %x weight %w eps 1.0e-5 : (tensor<1x10x7xf32>, tensor<10xf32>) -> tensor<1x10x7xf32>
  return %y : tensor<1x10x7xf32>
}
