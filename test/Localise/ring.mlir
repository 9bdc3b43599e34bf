// RUN: suffuse-opt %s --split-input-file --suffuse-pipeline="strict until=localise" \
// RUN:   --mlir-print-local-scope | FileCheck %s --implicit-check-not=all_gather

// Shards of 4, 4 and 2 keys: every rank meets blocks of 4, 4 and 2, from its own shard on.
// CHECK-LABEL: dist.mesh @mesh = <["h" = 3]>
// CHECK-COUNT-2: "ring" {{.*}} -> {{.*}} {"h": [0:4], [4:8], [0:2, 8:10]}
// CHECK-COUNT-2: "ring" {{.*}} -> {{.*}} {"h": [4:8], [0:2, 8:10], [2:6]}
// CHECK-COUNT-2: "ring" {{.*}} -> {{.*}} {"h": [8:10], [2:4], [6:8]}
// CHECK: %[[FIRST:.+]] = graph.attention unfinished {{.*}} -> tensor<1x2x3x7xf32>
// CHECK: %[[SECOND:.+]] = graph.attention unfinished {{.*}} after %[[FIRST]]
// CHECK: graph.attention %{{.*}} after %[[SECOND]] {{.*}} -> tensor<1x2x3x5xf32>
dist.mesh @mesh = <["h" = 3]>
#tokens = #dist.layout<@mesh, [{}, {}, {"h"}, {}]>
!queries = tensor<1x2x9x5xf32>
!keys = tensor<1x2x10x5xf32>
func.func @main(%q: !queries {dist.layout = #tokens}, %k: !keys {dist.layout = #tokens},
                %v: !keys {dist.layout = #tokens}) -> !queries {
  %y = graph.attention %q, %k, %v scale 1.0 : (!queries, !keys, !keys) -> !queries
  return %y : !queries
}

// -----

// A long ring takes several shards at once, and all ranks share its code.
// CHECK-LABEL: dist.mesh @mesh = <["h" = 16]>
// CHECK: func.func
// CHECK-COUNT-7: graph.attention unfinished {{.*}} tensor<1x1x6x5xf32>
// CHECK-NOT: unfinished
// CHECK-NOT: func.func
dist.mesh @mesh = <["h" = 16]>
!tokens = tensor<1x1x48x5xf32>
func.func @main(%x: !tokens {dist.layout = #dist.layout<@mesh, [{}, {}, {"h"}, {}]>}) -> !tokens {
  %y = graph.attention %x, %x, %x scale 1.0 : (!tokens, !tokens, !tokens) -> !tokens
  return %y : !tokens
}

// -----

// The keys go round again for the gradient, and their gradients travel with them.
// CHECK-LABEL: dist.mesh @mesh = <["g" = 3]>
// CHECK-COUNT-3: graph.attention unfinished
// CHECK-COUNT-3: plan.attend_grad {{.*}} -> (tensor<1x1x4x8xf32>, tensor<1x1x4x8xf32>, tensor<1x1x4x8xf32>)
dist.mesh @mesh = <["g" = 3]>
#tokens = #dist.layout<@mesh, [{}, {}, {"g"}, {}]>
!x = tensor<1x1x12x8xf32>
func.func @main(%x: !x {dist.layout = #tokens}, %cotangent: !x {dist.layout = #tokens}) -> !x {
  %y = graph.attention %x, %x, %x scale 1.0 : (!x, !x, !x) -> !x
  %dx = grad.vjp(%y : !x) by(%cotangent) for(%x : !x)
  return %dx : !x
}
