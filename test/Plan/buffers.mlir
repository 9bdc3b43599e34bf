// RUN: suffuse-opt %s --split-input-file --suffuse-pipeline="until=plan" \
// RUN:   | FileCheck %s --implicit-check-not=plan.copy

// An inner rank writes its seven rows straight between its halos, one row of 40 bytes in.
// CHECK-LABEL: func {{.*}} dist.ranks = array<i64: 1, 2, 3>
// CHECK: %[[SHARD:.+]] = plan.buffer arena at [[#AT:]] : memref<1x2x7x5xf32,
// CHECK: plan.launch {{.*}}, %[[SHARD]])
// CHECK: %[[WIDE:.+]] = plan.buffer arena at [[#AT - 40]] : memref<1x2x9x5xf32,
// CHECK: plan.start @[[ROUTE:.+]] from %[[SHARD]] {{.*}} into %[[WIDE]]
// CHECK: plan.wait @[[ROUTE]]
// CHECK-NOT: plan.launch
// CHECK: plan.call "conv"(%[[WIDE]], %{{.+}}) prepared [1]
dist.mesh @mesh = <["h" = 5]>
func.func @main(%x: tensor<1x2x33x5xf32> {dist.layout = #dist.layout<@mesh, [{}, {}, {"h"}, {}]>})
    -> tensor<1x4x33x5xf32> {
  %w = graph.weight "w" : tensor<4x1x3x3xf32>
  %a = math.tanh %x : tensor<1x2x33x5xf32>
  %y = graph.conv %a, %w pad [1, 1] [1, 1]
      : (tensor<1x2x33x5xf32>, tensor<4x1x3x3xf32>) -> tensor<1x4x33x5xf32>
  return %y : tensor<1x4x33x5xf32>
}

// -----

// A result is computed in its port.
// CHECK-LABEL: dist.output {{.*}} "in_place"
// CHECK: plan.arena_bytes = 0
// CHECK: %[[PORT:.+]] = plan.buffer port @output0
// CHECK: plan.launch {{.*}}, %[[PORT]])
func.func @main(%x: tensor<7xf32>) -> (tensor<7xf32> {graph.name = "in_place"}) {
  %y = math.exp %x : tensor<7xf32>
  return %y : tensor<7xf32>
}

// -----

// An input that is returned has to be copied.
// CHECK-LABEL: dist.output {{.*}} "unchanged"
// CHECK: plan.copy
func.func @main(%x: tensor<7xf32>) -> (tensor<7xf32> {graph.name = "unchanged"}) {
  return %x : tensor<7xf32>
}

// -----

// The third product takes the place of the first: two buffers of 196 bytes, aligned to 64.
// CHECK-LABEL: dist.weight {{.*}} "reused"
// CHECK: plan.arena_bytes = 452
func.func @main(%x: tensor<7x7xf32>) -> tensor<7x7xf32> {
  %w = graph.weight "reused" : tensor<7x7xf32>
  %a = graph.matmul %x, %w : (tensor<7x7xf32>, tensor<7x7xf32>) -> tensor<7x7xf32>
  %b = graph.matmul %a, %w : (tensor<7x7xf32>, tensor<7x7xf32>) -> tensor<7x7xf32>
  %c = graph.matmul %b, %w : (tensor<7x7xf32>, tensor<7x7xf32>) -> tensor<7x7xf32>
  %y = graph.matmul %c, %w : (tensor<7x7xf32>, tensor<7x7xf32>) -> tensor<7x7xf32>
  return %y : tensor<7x7xf32>
}
