// RUN: suffuse-opt %s --suffuse-infer --mlir-print-local-scope \
// RUN:   | FileCheck %s --implicit-check-not=dist.reshard --implicit-check-not=dist.constrain

dist.mesh @mesh = <["h" = 3]>

// CHECK-LABEL: func @rows_forwards(
// CHECK-SAME: %arg0: tensor<7x5xf32, #dist.layout<@mesh, [{"h"}, {}]>>
// CHECK-SAME: %arg1: tensor<5x4xf32, #dist.layout<@mesh, [{}, {}]>>
// CHECK-SAME: -> tensor<7x4xf32, #dist.layout<@mesh, [{"h"}, {}]>>
func.func @rows_forwards(
    %x: tensor<7x5xf32> {dist.layout = #dist.layout<@mesh, [{"h"}, {}]>},
    %w: tensor<5x4xf32>) -> tensor<7x4xf32> {
  %y = graph.matmul %x, %w : (tensor<7x5xf32>, tensor<5x4xf32>) -> tensor<7x4xf32>
  return %y : tensor<7x4xf32>
}

// CHECK-LABEL: func @rows_backwards(
// CHECK-SAME: %arg0: tensor<7x5xf32, #dist.layout<@mesh, [{"h"}, {}]>>
// CHECK-SAME: %arg1: tensor<5x4xf32, #dist.layout<@mesh, [{}, {}]>>
// CHECK-SAME: -> tensor<7x4xf32, #dist.layout<@mesh, [{"h"}, {}]>>
func.func @rows_backwards(
    %x: tensor<7x5xf32>,
    %w: tensor<5x4xf32>)
    -> (tensor<7x4xf32> {dist.layout = #dist.layout<@mesh, [{"h"}, {}]>}) {
  %y = graph.matmul %x, %w : (tensor<7x5xf32>, tensor<5x4xf32>) -> tensor<7x4xf32>
  return %y : tensor<7x4xf32>
}

// CHECK-LABEL: func @batch_forwards(
// CHECK-SAME: %arg0: tensor<7x2x5xf32, #dist.layout<@mesh, [{"h"}, {}, {}]>>
// CHECK-SAME: %arg1: tensor<7x5x4xf32, #dist.layout<@mesh, [{"h"}, {}, {}]>>
// CHECK-SAME: -> tensor<7x2x4xf32, #dist.layout<@mesh, [{"h"}, {}, {}]>>
func.func @batch_forwards(
    %x: tensor<7x2x5xf32> {dist.layout = #dist.layout<@mesh, [{"h"}, {}, {}]>},
    %w: tensor<7x5x4xf32>) -> tensor<7x2x4xf32> {
  %y = graph.matmul %x, %w : (tensor<7x2x5xf32>, tensor<7x5x4xf32>) -> tensor<7x2x4xf32>
  return %y : tensor<7x2x4xf32>
}

// CHECK-LABEL: func @batch_backwards(
// CHECK-SAME: %arg0: tensor<7x2x5xf32, #dist.layout<@mesh, [{"h"}, {}, {}]>>
// CHECK-SAME: %arg1: tensor<7x5x4xf32, #dist.layout<@mesh, [{"h"}, {}, {}]>>
// CHECK-SAME: -> tensor<7x2x4xf32, #dist.layout<@mesh, [{"h"}, {}, {}]>>
func.func @batch_backwards(
    %x: tensor<7x2x5xf32>,
    %w: tensor<7x5x4xf32>)
    -> (tensor<7x2x4xf32> {dist.layout = #dist.layout<@mesh, [{"h"}, {}, {}]>}) {
  %y = graph.matmul %x, %w : (tensor<7x2x5xf32>, tensor<7x5x4xf32>) -> tensor<7x2x4xf32>
  return %y : tensor<7x2x4xf32>
}

// CHECK-LABEL: func @columns_backwards(
// CHECK-SAME: %arg0: tensor<2x5xf32, #dist.layout<@mesh, [{}, {}]>>
// CHECK-SAME: %arg1: tensor<5x7xf32, #dist.layout<@mesh, [{}, {"h"}]>>
func.func @columns_backwards(
    %x: tensor<2x5xf32>,
    %w: tensor<5x7xf32>)
    -> (tensor<2x7xf32> {dist.layout = #dist.layout<@mesh, [{}, {"h"}]>}) {
  %y = graph.matmul %x, %w : (tensor<2x5xf32>, tensor<5x7xf32>) -> tensor<2x7xf32>
  return %y : tensor<2x7xf32>
}

// Terms are cheaper to send than the operand.
// CHECK-LABEL: func @deep_product_is_partial(
// CHECK-SAME: %arg1: tensor<70x5xf32, #dist.layout<@mesh, [{"h"}, {}]>>
// CHECK: graph.matmul {{.*}} -> tensor<2x5xf32, #dist.layout<@mesh, [{}, {}], partial = sum {"h"}>>
// CHECK-NEXT: dist.reshard
func.func @deep_product_is_partial(
    %x: tensor<2x70xf32> {dist.layout = #dist.layout<@mesh, [{}, {"h"}]>},
    %w: tensor<70x5xf32>)
    -> (tensor<2x5xf32> {dist.layout = #dist.layout<@mesh, [{}, {}]>}) {
  %y = graph.matmul %x, %w : (tensor<2x70xf32>, tensor<70x5xf32>) -> tensor<2x5xf32>
  return %y : tensor<2x5xf32>
}

// The operand is cheaper to send than terms.
// CHECK-LABEL: func @wide_product_gathers_its_operand(
// CHECK: dist.reshard %arg0 {{.*}} -> tensor<2x7xf32, #dist.layout<@mesh, [{}, {}]>>
// CHECK-NOT: partial
func.func @wide_product_gathers_its_operand(
    %x: tensor<2x7xf32> {dist.layout = #dist.layout<@mesh, [{}, {"h"}]>},
    %w: tensor<7x500xf32>)
    -> (tensor<2x500xf32> {dist.layout = #dist.layout<@mesh, [{}, {}]>}) {
  %y = graph.matmul %x, %w : (tensor<2x7xf32>, tensor<7x500xf32>) -> tensor<2x500xf32>
  return %y : tensor<2x500xf32>
}
