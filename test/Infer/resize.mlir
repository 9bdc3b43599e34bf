// RUN: suffuse-opt %s --suffuse-infer --mlir-print-local-scope \
// RUN:   | FileCheck %s --implicit-check-not=dist.reshard --implicit-check-not=dist.constrain

dist.mesh @mesh = <["h" = 3]>

// The cuts double too.
// CHECK-LABEL: func @double_forwards(
// CHECK-SAME: %arg0: tensor<7x5xf32, #dist.layout<@mesh, [{"h"}, {}]>>
// CHECK-SAME: -> tensor<14x10xf32, #dist.layout<@mesh, [{"h": [0:6], [6:12], [12:14]}, {}]>>
func.func @double_forwards(
    %x: tensor<7x5xf32> {dist.layout = #dist.layout<@mesh, [{"h"}, {}]>}) -> tensor<14x10xf32> {
  %y = graph.resize nearest %x : tensor<7x5xf32> -> tensor<14x10xf32>
  return %y : tensor<14x10xf32>
}

// CHECK-LABEL: func @double_backwards(
// CHECK-SAME: %arg0: tensor<7x5xf32, #dist.layout<@mesh, [{"h"}, {}]>>
// CHECK-SAME: -> tensor<14x10xf32, #dist.layout<@mesh, [{"h": [0:6], [6:12], [12:14]}, {}]>>
func.func @double_backwards(
    %x: tensor<7x5xf32>)
    -> (tensor<14x10xf32> {dist.layout = #dist.layout<@mesh, [{"h": [0:6], [6:12], [12:14]}, {}]>}) {
  %y = graph.resize nearest %x : tensor<7x5xf32> -> tensor<14x10xf32>
  return %y : tensor<14x10xf32>
}

// Rows 4 and 5 of the result both come from row 2.
// CHECK-LABEL: func @cut_inside_a_pair(
// CHECK-SAME: -> tensor<14x5xf32, #dist.layout<@mesh, [{"h"}, {}]>>
// CHECK: dist.reshard {{.*}} -> tensor<7x5xf32, #dist.layout<@mesh, [{"h": [0:3], [2:5], [5:7]}, {}]>>
func.func @cut_inside_a_pair(
    %x: tensor<7x5xf32> {dist.layout = #dist.layout<@mesh, [{"h"}, {}]>})
    -> (tensor<14x5xf32> {dist.layout = #dist.layout<@mesh, [{"h"}, {}]>}) {
  %y = graph.resize nearest %x : tensor<7x5xf32> -> tensor<14x5xf32>
  return %y : tensor<14x5xf32>
}
