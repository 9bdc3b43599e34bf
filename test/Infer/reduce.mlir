// RUN: suffuse-opt %s --suffuse-infer --mlir-print-local-scope \
// RUN:   | FileCheck %s --implicit-check-not=dist.reshard --implicit-check-not=dist.constrain

dist.mesh @mesh = <["h" = 3]>

// CHECK-LABEL: func @kept_dimension_forwards(
// CHECK-SAME: %arg0: tensor<5x7xf32, #dist.layout<@mesh, [{}, {"h"}]>>
// CHECK-SAME: -> tensor<7xf32, #dist.layout<@mesh, [{"h"}]>>
func.func @kept_dimension_forwards(
    %x: tensor<5x7xf32> {dist.layout = #dist.layout<@mesh, [{}, {"h"}]>}) -> tensor<7xf32> {
  %y = graph.reduce sum %x dims [0] : tensor<5x7xf32> -> tensor<7xf32>
  return %y : tensor<7xf32>
}

// CHECK-LABEL: func @kept_dimension_backwards(
// CHECK-SAME: %arg0: tensor<5x7xf32, #dist.layout<@mesh, [{}, {"h"}]>>
// CHECK-SAME: -> tensor<7xf32, #dist.layout<@mesh, [{"h"}]>>
func.func @kept_dimension_backwards(
    %x: tensor<5x7xf32>)
    -> (tensor<7xf32> {dist.layout = #dist.layout<@mesh, [{"h"}]>}) {
  %y = graph.reduce sum %x dims [0] : tensor<5x7xf32> -> tensor<7xf32>
  return %y : tensor<7xf32>
}

// CHECK-LABEL: func @sum_of_shards(
// CHECK: graph.reduce sum {{.*}} -> tensor<5xf32, #dist.layout<@mesh, [{}], partial = sum {"h"}>>
// CHECK-NEXT: dist.reshard {{.*}} "each rank holds a term of the result"
func.func @sum_of_shards(
    %x: tensor<70x5xf32> {dist.layout = #dist.layout<@mesh, [{"h"}, {}]>})
    -> (tensor<5xf32> {dist.layout = #dist.layout<@mesh, [{}]>}) {
  %y = graph.reduce sum %x dims [0] : tensor<70x5xf32> -> tensor<5xf32>
  return %y : tensor<5xf32>
}

// CHECK-LABEL: func @max_of_shards(
// CHECK: graph.reduce max {{.*}} -> tensor<5xf32, #dist.layout<@mesh, [{}], partial = max {"h"}>>
// CHECK-NEXT: dist.reshard {{.*}} "each rank holds a term of the result"
func.func @max_of_shards(
    %x: tensor<70x5xf32> {dist.layout = #dist.layout<@mesh, [{"h"}, {}]>})
    -> (tensor<5xf32> {dist.layout = #dist.layout<@mesh, [{}]>}) {
  %y = graph.reduce max %x dims [0] : tensor<70x5xf32> -> tensor<5xf32>
  return %y : tensor<5xf32>
}
