// RUN: suffuse-opt %s --split-input-file --suffuse-pipeline="until=collect" \
// RUN:   --dist-exchange-before-norms | FileCheck %s

#rows = #dist.layout<@mesh, [{}, {}, {"h"}, {}]>
!field = tensor<1x8x30x9xf32>
!filter = tensor<8x8x3x3xf32>
dist.mesh @mesh = <["h" = 4]>

// The statistics are still those of the rank's own rows.
// CHECK-LABEL: func @the_input_is_exchanged(
// CHECK: graph.moments {{.*}} %arg0
// CHECK: %[[WIDE:.+]] = dist.halo_exchange %arg0
// CHECK: graph.norm {{.*}} %[[WIDE]]
// CHECK-NOT: dist.halo_exchange
// CHECK: graph.conv
func.func @the_input_is_exchanged(%x: !field {dist.layout = #rows}, %scales: tensor<8xf32>)
    -> !field {
  %w = graph.weight "w" : !filter
  %one = arith.constant dense<1.0> : !field
  %normal = graph.norm group 4 %x eps 1.0e-5 : (!field) -> !field
  %spread = graph.broadcast %scales dims [1] : tensor<8xf32> -> !field
  %scaled = arith.mulf %normal, %spread : !field
  %shifted = arith.addf %scaled, %one : !field
  %y = graph.conv %shifted, %w pad [1, 1] [1, 1] : (!field, !filter) -> !field
  return %y : !field
}

// -----

#rows = #dist.layout<@mesh, [{}, {}, {"h"}, {}]>
!field = tensor<1x8x30x9xf32>
!filter = tensor<8x8x3x3xf32>
dist.mesh @mesh = <["h" = 4]>

// CHECK-LABEL: func @the_result_is_stored_anyway(
// CHECK: %[[NORMAL:.+]] = graph.norm
// CHECK: dist.halo_exchange %[[NORMAL]]
func.func @the_result_is_stored_anyway(%x: !field {dist.layout = #rows}) -> (!field, !field) {
  %w = graph.weight "w" : !filter
  %normal = graph.norm group 4 %x eps 1.0e-5 : (!field) -> !field
  %y = graph.conv %normal, %w pad [1, 1] [1, 1] : (!field, !filter) -> !field
  return %y, %normal : !field, !field
}
