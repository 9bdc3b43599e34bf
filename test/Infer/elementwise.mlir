// RUN: suffuse-opt %s --suffuse-infer --mlir-print-local-scope \
// RUN:   | FileCheck %s --implicit-check-not=dist.reshard --implicit-check-not=dist.constrain

dist.mesh @mesh = <["h" = 3]>

// CHECK-LABEL: func @add_forwards(
// CHECK-SAME: %arg0: tensor<7x5xf32, #dist.layout<@mesh, [{"h"}, {}]>>
// CHECK-SAME: %arg1: tensor<7x5xf32, #dist.layout<@mesh, [{"h"}, {}]>>
// CHECK-SAME: -> tensor<7x5xf32, #dist.layout<@mesh, [{"h"}, {}]>>
func.func @add_forwards(
    %x: tensor<7x5xf32> {dist.layout = #dist.layout<@mesh, [{"h"}, {}]>},
    %w: tensor<7x5xf32>) -> tensor<7x5xf32> {
  %y = arith.addf %x, %w : tensor<7x5xf32>
  return %y : tensor<7x5xf32>
}

// CHECK-LABEL: func @add_backwards(
// CHECK-SAME: %arg0: tensor<7x5xf32, #dist.layout<@mesh, [{"h"}, {}]>>
// CHECK-SAME: %arg1: tensor<7x5xf32, #dist.layout<@mesh, [{"h"}, {}]>>
// CHECK-SAME: -> tensor<7x5xf32, #dist.layout<@mesh, [{"h"}, {}]>>
func.func @add_backwards(
    %x: tensor<7x5xf32>,
    %w: tensor<7x5xf32>)
    -> (tensor<7x5xf32> {dist.layout = #dist.layout<@mesh, [{"h"}, {}]>}) {
  %y = arith.addf %x, %w : tensor<7x5xf32>
  return %y : tensor<7x5xf32>
}

// Intervals are kept as they are.
// CHECK-LABEL: func @uneven_forwards(
// CHECK-SAME: %arg0: tensor<7xf32, #dist.layout<@mesh, [{"h": [0:1, 5:7], [], [1:5]}]>>
// CHECK-SAME: -> tensor<7xf32, #dist.layout<@mesh, [{"h": [0:1, 5:7], [], [1:5]}]>>
func.func @uneven_forwards(
    %x: tensor<7xf32> {dist.layout = #dist.layout<@mesh, [{"h": [0:1, 5:7], [], [1:5]}]>}) -> tensor<7xf32> {
  %y = math.exp %x : tensor<7xf32>
  return %y : tensor<7xf32>
}

// CHECK-LABEL: func @uneven_backwards(
// CHECK-SAME: %arg0: tensor<7xf32, #dist.layout<@mesh, [{"h": [0:1, 5:7], [], [1:5]}]>>
// CHECK-SAME: -> tensor<7xf32, #dist.layout<@mesh, [{"h": [0:1, 5:7], [], [1:5]}]>>
func.func @uneven_backwards(
    %x: tensor<7xf32>)
    -> (tensor<7xf32> {dist.layout = #dist.layout<@mesh, [{"h": [0:1, 5:7], [], [1:5]}]>}) {
  %y = math.exp %x : tensor<7xf32>
  return %y : tensor<7xf32>
}

// Only the operand that disagrees with the result moves.
// CHECK-LABEL: func @conflict(
// CHECK: dist.reshard %arg1 because "arith.addf has 'h' split dimension 0 rather than 1"
func.func @conflict(
    %x: tensor<7x5xf32> {dist.layout = #dist.layout<@mesh, [{"h"}, {}]>},
    %w: tensor<7x5xf32> {dist.layout = #dist.layout<@mesh, [{}, {"h"}]>})
    -> (tensor<7x5xf32> {dist.layout = #dist.layout<@mesh, [{"h"}, {}]>}) {
  %y = arith.addf %x, %w : tensor<7x5xf32>
  return %y : tensor<7x5xf32>
}

// A constraint in the middle reaches both ends.
// CHECK-LABEL: func @constraint(
// CHECK-SAME: %arg0: tensor<7x5xf32, #dist.layout<@mesh, [{}, {"h"}]>>
// CHECK-SAME: -> tensor<7x5xf32, #dist.layout<@mesh, [{}, {"h"}]>>
func.func @constraint(
    %x: tensor<7x5xf32>) -> tensor<7x5xf32> {
  %e = math.exp %x : tensor<7x5xf32>
  %c = dist.constrain %e : tensor<7x5xf32> to #dist.layout<@mesh, [{}, {"h"}]>
  %y = math.tanh %c : tensor<7x5xf32>
  return %y : tensor<7x5xf32>
}
