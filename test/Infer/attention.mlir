// RUN: suffuse-opt %s --suffuse-pipeline="until=collect" --mlir-print-local-scope \
// RUN:   | FileCheck %s --implicit-check-not=dist.all_to_all

dist.mesh @mesh = <["h" = 3]>

// Queries stay split, and keys, which here are the values too, are gathered once.
// CHECK: %[[KEYS:.+]] = dist.all_gather %arg0
// CHECK-NOT: dist.all_gather
// CHECK: graph.attention %arg0, %[[KEYS]], %[[KEYS]]
// CHECK-SAME: -> tensor<1x2x70x8xf32, #dist.layout<@mesh, [{}, {}, {"h"}, {}]>>
!tokens = tensor<1x2x70x8xf32>
func.func @main(%x: !tokens {dist.layout = #dist.layout<@mesh, [{}, {}, {"h"}, {}]>}) -> !tokens {
  %y = graph.attention %x, %x, %x scale 1.0 : (!tokens, !tokens, !tokens) -> !tokens
  return %y : !tokens
}
