// RUN: suffuse-opt %s --suffuse-pipeline="cuda until=plan" | FileCheck %s --implicit-check-not=plan.call
// RUN: suffuse-opt %s --suffuse-pipeline="until=plan" \
// RUN:   | FileCheck %s --check-prefix=CPU --implicit-check-not=plan.call

// The second rank begins at row 5, which is the second of a Winograd tile.
// CHECK-DAG: plan.contraction {{.*}} strides = array<i64: 1, 1>
// CHECK-DAG: plan.contraction {{.*}} strides = array<i64>
// CPU-DAG: plan.multiply {{.*}} phase = array<i64: 0, 1, 0>{{.*}} winograd
// CPU-DAG: plan.multiply {{.*}}batched
module attributes {graph.numerics = #graph.numerics<exact = true>} {
  dist.mesh @mesh = <["h" = 2]>
  func.func @main(%x: tensor<1x16x9x8xf32> {dist.layout = #dist.layout<@mesh, [{}, {}, {"h"}, {}]>},
                  %m: tensor<3x5x5xf32>) -> (tensor<1x16x9x8xf32>, tensor<3x5x5xf32>) {
    %w = graph.weight "w" : tensor<16x16x3x3xf32>
    %y = graph.conv %x, %w pad [1, 1] [1, 1] : (tensor<1x16x9x8xf32>, tensor<16x16x3x3xf32>) -> tensor<1x16x9x8xf32>
    %p = graph.matmul %m, %m : (tensor<3x5x5xf32>, tensor<3x5x5xf32>) -> tensor<3x5x5xf32>
    return %y, %p : tensor<1x16x9x8xf32>, tensor<3x5x5xf32>
  }
}
