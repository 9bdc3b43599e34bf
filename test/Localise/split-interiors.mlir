// RUN: suffuse-opt %s --suffuse-pipeline="strict until=plan" \
// RUN:   | FileCheck %s --check-prefixes=CHECK,FAST
// RUN: suffuse-opt %s --suffuse-pipeline="strict until=plan links=h=1e-3:1e10" \
// RUN:   | FileCheck %s --check-prefixes=CHECK,SLOW

// On a slow link, an inner rank convolves 28 of its 30 rows while the halo travels.
// CHECK-LABEL: dist.mesh @mesh = <["h" = 5]>
// CHECK: func {{.*}} dist.ranks = array<i64: 1, 2, 3>
// CHECK: plan.start
// SLOW-NOT: plan.wait
// SLOW: plan.launch {{.*}} memref<1x64x28x64xf32
// CHECK: plan.wait
// SLOW-COUNT-2: plan.launch {{.*}} memref<1x64x3x64xf32{{.*}} memref<1x64x1x64xf32
// FAST: plan.launch {{.*}} memref<1x64x30x64xf32
// FAST-NOT: memref<1x64x1x64xf32
// CHECK: return
dist.mesh @mesh = <["h" = 5]>
!image = tensor<1x64x150x64xf32>
func.func @main(%x: !image {dist.layout = #dist.layout<@mesh, [{}, {}, {"h"}, {}]>}) -> !image {
  %w = graph.weight "w" : tensor<64x64x3x3xf32>
  %a = math.tanh %x : !image
  %y = graph.conv %a, %w pad [1, 1] [1, 1] : (!image, tensor<64x64x3x3xf32>) -> !image
  return %y : !image
}
