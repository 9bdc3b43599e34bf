// RUN: suffuse-opt %s --suffuse-infer --mlir-print-local-scope \
// RUN:   | FileCheck %s --implicit-check-not=dist.reshard --implicit-check-not=dist.constrain

dist.mesh @mesh = <["h" = 3]>

// Cuts between rows stay between rows.
// CHECK-LABEL: func @merge_forwards(
// CHECK-SAME: %arg0: tensor<7x5xf32, #dist.layout<@mesh, [{"h"}, {}]>>
// CHECK-SAME: -> tensor<35xf32, #dist.layout<@mesh, [{"h": [0:15], [15:30], [30:35]}]>>
func.func @merge_forwards(
    %x: tensor<7x5xf32> {dist.layout = #dist.layout<@mesh, [{"h"}, {}]>}) -> tensor<35xf32> {
  %y = graph.reshape %x : tensor<7x5xf32> -> tensor<35xf32>
  return %y : tensor<35xf32>
}

// CHECK-LABEL: func @merge_backwards(
// CHECK-SAME: %arg0: tensor<7x5xf32, #dist.layout<@mesh, [{"h"}, {}]>>
// CHECK-SAME: -> tensor<35xf32, #dist.layout<@mesh, [{"h": [0:15], [15:30], [30:35]}]>>
func.func @merge_backwards(
    %x: tensor<7x5xf32>)
    -> (tensor<35xf32> {dist.layout = #dist.layout<@mesh, [{"h": [0:15], [15:30], [30:35]}]>}) {
  %y = graph.reshape %x : tensor<7x5xf32> -> tensor<35xf32>
  return %y : tensor<35xf32>
}

// CHECK-LABEL: func @divide_forwards(
// CHECK-SAME: %arg0: tensor<2x35xf32, #dist.layout<@mesh, [{}, {"h": [0:15], [15:30], [30:35]}]>>
// CHECK-SAME: -> tensor<2x7x5xf32, #dist.layout<@mesh, [{}, {"h"}, {}]>>
func.func @divide_forwards(
    %x: tensor<2x35xf32> {dist.layout = #dist.layout<@mesh, [{}, {"h": [0:15], [15:30], [30:35]}]>}) -> tensor<2x7x5xf32> {
  %y = graph.reshape %x : tensor<2x35xf32> -> tensor<2x7x5xf32>
  return %y : tensor<2x7x5xf32>
}

// CHECK-LABEL: func @divide_backwards(
// CHECK-SAME: %arg0: tensor<2x35xf32, #dist.layout<@mesh, [{}, {"h": [0:15], [15:30], [30:35]}]>>
// CHECK-SAME: -> tensor<2x7x5xf32, #dist.layout<@mesh, [{}, {"h"}, {}]>>
func.func @divide_backwards(
    %x: tensor<2x35xf32>)
    -> (tensor<2x7x5xf32> {dist.layout = #dist.layout<@mesh, [{}, {"h"}, {}]>}) {
  %y = graph.reshape %x : tensor<2x35xf32> -> tensor<2x7x5xf32>
  return %y : tensor<2x7x5xf32>
}

// CHECK-LABEL: func @transpose_forwards(
// CHECK-SAME: %arg0: tensor<2x7x5xf32, #dist.layout<@mesh, [{}, {"h"}, {}]>>
// CHECK-SAME: -> tensor<5x2x7xf32, #dist.layout<@mesh, [{}, {}, {"h"}]>>
func.func @transpose_forwards(
    %x: tensor<2x7x5xf32> {dist.layout = #dist.layout<@mesh, [{}, {"h"}, {}]>}) -> tensor<5x2x7xf32> {
  %y = graph.transpose %x dims [2, 0, 1] : tensor<2x7x5xf32> -> tensor<5x2x7xf32>
  return %y : tensor<5x2x7xf32>
}

// CHECK-LABEL: func @transpose_backwards(
// CHECK-SAME: %arg0: tensor<2x7x5xf32, #dist.layout<@mesh, [{}, {"h"}, {}]>>
// CHECK-SAME: -> tensor<5x2x7xf32, #dist.layout<@mesh, [{}, {}, {"h"}]>>
func.func @transpose_backwards(
    %x: tensor<2x7x5xf32>)
    -> (tensor<5x2x7xf32> {dist.layout = #dist.layout<@mesh, [{}, {}, {"h"}]>}) {
  %y = graph.transpose %x dims [2, 0, 1] : tensor<2x7x5xf32> -> tensor<5x2x7xf32>
  return %y : tensor<5x2x7xf32>
}

// No row of the input ends where a row of the result does.
// CHECK-LABEL: func @nothing_in_common(
// CHECK-SAME: -> tensor<5x7xf32, #dist.layout<@mesh, [{}, {}]>>
// CHECK: dist.reshard {{.*}} -> tensor<7x5xf32, #dist.layout<@mesh, [{}, {}]>>
func.func @nothing_in_common(
    %x: tensor<7x5xf32> {dist.layout = #dist.layout<@mesh, [{"h"}, {}]>}) -> tensor<5x7xf32> {
  %y = graph.reshape %x : tensor<7x5xf32> -> tensor<5x7xf32>
  return %y : tensor<5x7xf32>
}
