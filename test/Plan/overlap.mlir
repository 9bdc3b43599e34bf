// RUN: suffuse-opt %s --split-input-file --suffuse-pipeline="strict until=plan" \
// RUN:   | FileCheck %s --check-prefixes=CHECK,FAST
// RUN: suffuse-opt %s --split-input-file --suffuse-pipeline="strict until=plan links=h=1e-3:1e10" \
// RUN:   | FileCheck %s --check-prefixes=CHECK,SLOW

// The next block of keys and values travels while this one is used.
// CHECK-LABEL: dist.mesh @mesh = <["h" = 3]>
// CHECK: func.func
// CHECK-NOT: plan.launch
// CHECK: plan.start @[[KEYS:route[0-9]+]]
// CHECK: plan.start @[[VALUES:route[0-9]+]]
// CHECK-NOT: plan.wait
// CHECK: plan.launch
// CHECK: plan.wait @[[KEYS]]
// CHECK: plan.start @[[LAST:route[0-9]+]]
// CHECK: plan.wait @[[VALUES]]
// CHECK: plan.start
// CHECK-NOT: plan.wait
// CHECK: plan.launch
// CHECK: plan.wait @[[LAST]]
// CHECK: plan.launch
dist.mesh @mesh = <["h" = 3]>
#tokens = #dist.layout<@mesh, [{}, {}, {"h"}, {}]>
!tokens = tensor<1x2x9x5xf32>
func.func @main(%q: !tokens {dist.layout = #tokens}, %k: !tokens {dist.layout = #tokens},
                %v: !tokens {dist.layout = #tokens}) -> !tokens {
  %y = graph.attention %q, %k, %v scale 1.0 : (!tokens, !tokens, !tokens) -> !tokens
  return %y : !tokens
}

// -----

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
