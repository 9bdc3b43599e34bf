// RUN: suffuse-opt %s --suffuse-infer --mlir-print-local-scope | FileCheck %s
// RUN: suffuse-opt %s --dist-infer=strict --mlir-print-local-scope | FileCheck %s --check-prefix=STRICT

dist.mesh @mesh = <["h" = 3]>

// CHECK: graph.matmul {{.*}} -> tensor<300x64xf32, #dist.layout<@mesh, [{"h"}, {}]>>
// STRICT: graph.matmul {{.*}} -> tensor<300x64xf32, #dist.layout<@mesh, [{}, {}]>>
func.func @nothing_names_an_axis(%x: tensor<300x64xf32>, %w: tensor<64x64xf32>) -> tensor<300x64xf32> {
  %y = graph.matmul %x, %w : (tensor<300x64xf32>, tensor<64x64xf32>) -> tensor<300x64xf32>
  return %y : tensor<300x64xf32>
}

// Four columns have shorter halos than six rows, but would leave the third rank idle.
// CHECK-LABEL: func @no_rank_is_idle
// CHECK: graph.conv {{.*}} #dist.layout<@mesh, [{}, {}, {"h"}, {}]>>
func.func @no_rank_is_idle(%x: tensor<1x2x6x4xf32>, %w: tensor<1x2x3x1xf32>) -> tensor<1x1x6x4xf32> {
  %y = graph.conv %x, %w pad [1, 0] [1, 0] : (tensor<1x2x6x4xf32>, tensor<1x2x3x1xf32>) -> tensor<1x1x6x4xf32>
  return %y : tensor<1x1x6x4xf32>
}
