// RUN: suffuse-opt %s --suffuse-infer --suffuse-collect --mlir-print-local-scope \
// RUN:   | FileCheck %s --implicit-check-not="= dist."

dist.mesh @mesh = <["h" = 3]>
#rows = #dist.layout<@mesh, [{}, {}, {"h"}, {}]>

// Trading the tokens for heads sends less than gathering the keys, though 5 heads do not divide.
// CHECK-LABEL: func @exchanges_heads
// CHECK: %[[X:.+]] = dist.all_to_all %arg0
// CHECK: graph.attention %[[X]], %[[X]], %[[X]]
// CHECK-SAME: -> tensor<1x5x70x8xf32, #dist.layout<@mesh, [{}, {"h"}, {}, {}]>>
// CHECK: = dist.all_to_all
!five = tensor<1x5x70x8xf32>
func.func @exchanges_heads(%x: !five {dist.layout = #rows}) -> (!five {dist.layout = #rows}) {
  %y = graph.attention %x, %x, %x scale 1.0 : (!five, !five, !five) -> !five
  return %y : !five
}

// One head cannot be shared out, so the keys, which here are the values too, are gathered once.
// CHECK-LABEL: func @gathers_keys
// CHECK: %[[KEYS:.+]] = dist.all_gather %arg0
// CHECK: graph.attention %arg0, %[[KEYS]], %[[KEYS]]
!one = tensor<1x1x70x8xf32>
func.func @gathers_keys(%x: !one {dist.layout = #rows}) -> (!one {dist.layout = #rows}) {
  %y = graph.attention %x, %x, %x scale 1.0 : (!one, !one, !one) -> !one
  return %y : !one
}
