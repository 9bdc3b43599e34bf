// RUN: suffuse-opt %s --suffuse-pipeline="until=plan cuda" | FileCheck %s --check-prefix=LARGE
// RUN: sed s/65536/4096/ %s | suffuse-opt --suffuse-pipeline="until=plan cuda" \
// RUN:   | FileCheck %s --check-prefix=SMALL

dist.mesh @mesh = <["h" = 4]>
#by_tokens = #dist.layout<@mesh, [{}, {"h"}, {}]>
#by_heads = #dist.layout<@mesh, [{}, {"h"}, {}, {}]>
!rows = tensor<1x65536x1024xbf16>
!tokens = tensor<1x65536x8x128xbf16>
!heads = tensor<1x8x65536x128xbf16>
!w = tensor<1024x1024xbf16>

// Queries travel while keys are computed, and keys while values are.
// LARGE: plan.call "matmul"
// LARGE-NOT: plan.call
// LARGE: plan.start
// LARGE-NOT: plan.wait
// LARGE: plan.call "matmul"
// LARGE-NOT: plan.call
// LARGE: plan.start
// LARGE-NOT: plan.wait
// LARGE: plan.call "matmul"
// LARGE: plan.start
// LARGE: plan.call "attention"

// Where an exchange's latency counts for more than its bytes, all three are one.
// SMALL: plan.call "matmul"
// SMALL-NOT: plan.call
// SMALL: plan.start
// SMALL-NOT: plan.start
// SMALL: plan.call "attention"
func.func @main(%x: !rows {dist.layout = #by_tokens}, %wq: !w, %wk: !w, %wv: !w) -> !heads {
  %q = graph.matmul %x, %wq : (!rows, !w) -> !rows
  %q_split = graph.reshape %q : !rows -> !tokens
  %q_heads = graph.transpose %q_split dims [0, 2, 1, 3] : !tokens -> !heads
  %k = graph.matmul %x, %wk : (!rows, !w) -> !rows
  %k_split = graph.reshape %k : !rows -> !tokens
  %k_heads = graph.transpose %k_split dims [0, 2, 1, 3] : !tokens -> !heads
  %v = graph.matmul %x, %wv : (!rows, !w) -> !rows
  %v_split = graph.reshape %v : !rows -> !tokens
  %v_heads = graph.transpose %v_split dims [0, 2, 1, 3] : !tokens -> !heads
  %attended = graph.attention %q_heads, %k_heads, %v_heads scale 0.125
      : (!heads, !heads, !heads) -> !heads
  %y = dist.constrain %attended : !heads to #by_heads
  return %y : !heads
}
