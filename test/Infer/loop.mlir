// RUN: suffuse-opt %s --suffuse-infer --mlir-print-local-scope \
// RUN:   | FileCheck %s --implicit-check-not=dist.reshard --implicit-check-not=dist.constrain

dist.mesh @mesh = <["h" = 3]>

// CHECK-LABEL: func @carried_forwards(
// CHECK-SAME: %arg0: tensor<7x5xf32, #dist.layout<@mesh, [{"h"}, {}]>>
// CHECK-SAME: %arg1: tensor<7x5xf32, #dist.layout<@mesh, [{"h"}, {}]>>
// CHECK-SAME: -> tensor<7x5xf32, #dist.layout<@mesh, [{"h"}, {}]>>
func.func @carried_forwards(
    %x: tensor<7x5xf32> {dist.layout = #dist.layout<@mesh, [{"h"}, {}]>},
    %w: tensor<7x5xf32>) -> tensor<7x5xf32> {
  %table = graph.table steps 9 {
  ^bb0(%i: i64, %n: i64):
    %c = arith.sitofp %i : i64 to f64
    graph.yield %c : f64
  }
  %y = graph.loop %table(%x) : (tensor<7x5xf32>) -> tensor<7x5xf32> {
  ^bb0(%row: tensor<1xf64>, %carried: tensor<7x5xf32>):
    %next = arith.addf %carried, %w : tensor<7x5xf32>
    graph.yield %next : tensor<7x5xf32>
  }
  return %y : tensor<7x5xf32>
}

// CHECK-LABEL: func @carried_backwards(
// CHECK-SAME: %arg0: tensor<7x5xf32, #dist.layout<@mesh, [{"h"}, {}]>>
// CHECK-SAME: %arg1: tensor<7x5xf32, #dist.layout<@mesh, [{"h"}, {}]>>
// CHECK-SAME: -> tensor<7x5xf32, #dist.layout<@mesh, [{"h"}, {}]>>
func.func @carried_backwards(
    %x: tensor<7x5xf32>,
    %w: tensor<7x5xf32>)
    -> (tensor<7x5xf32> {dist.layout = #dist.layout<@mesh, [{"h"}, {}]>}) {
  %table = graph.table steps 9 {
  ^bb0(%i: i64, %n: i64):
    %c = arith.sitofp %i : i64 to f64
    graph.yield %c : f64
  }
  %y = graph.loop %table(%x) : (tensor<7x5xf32>) -> tensor<7x5xf32> {
  ^bb0(%row: tensor<1xf64>, %carried: tensor<7x5xf32>):
    %next = arith.addf %carried, %w : tensor<7x5xf32>
    graph.yield %next : tensor<7x5xf32>
  }
  return %y : tensor<7x5xf32>
}

// Two reshards in a call are cheaper than two in each step.
// CHECK-LABEL: func @moves_stay_outside(
// CHECK: dist.reshard %arg0
// CHECK: %[[END:.+]] = graph.loop {{.*}} -> tensor<7x5xf32, #dist.layout<@mesh, [{"h"}, {}]>>
// CHECK: dist.reshard %[[END]]
func.func @moves_stay_outside(
    %x: tensor<7x5xf32> {dist.layout = #dist.layout<@mesh, [{}, {"h"}]>})
    -> (tensor<7x5xf32> {dist.layout = #dist.layout<@mesh, [{}, {"h"}]>}) {
  %table = graph.table steps 9 {
  ^bb0(%i: i64, %n: i64):
    %c = arith.sitofp %i : i64 to f64
    graph.yield %c : f64
  }
  %y = graph.loop %table(%x) : (tensor<7x5xf32>) -> tensor<7x5xf32> {
  ^bb0(%row: tensor<1xf64>, %carried: tensor<7x5xf32>):
    %next = dist.constrain %carried : tensor<7x5xf32> to #dist.layout<@mesh, [{"h"}, {}]>
    graph.yield %next : tensor<7x5xf32>
  }
  return %y : tensor<7x5xf32>
}
