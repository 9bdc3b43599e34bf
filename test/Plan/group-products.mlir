// RUN: suffuse-opt %s --graph-set-target="target=cuda" --plan-group-products | FileCheck %s

!t = tensor<8x8xbf16>
!large = tensor<4096x4096xbf16>

// CHECK-LABEL: func @one_operand(
// CHECK-NEXT: %[[GROUP:.+]]:2 = plan.linear_group %arg0[%arg1, %arg2] plus[%arg3, %arg3]
// CHECK-NEXT: return %[[GROUP]]#0, %[[GROUP]]#1
func.func @one_operand(%x: !t, %a: !t, %b: !t, %bias: tensor<8xbf16>) -> (!t, !t) {
  %q = plan.linear %x, %a, %bias : (!t, !t, tensor<8xbf16>) -> !t
  %k = plan.linear %x, %b, %bias : (!t, !t, tensor<8xbf16>) -> !t
  return %q, %k : !t, !t
}

// CHECK-LABEL: func @unlike(
// CHECK-NOT: plan.linear_group
func.func @unlike(%x: !t, %a: !t, %wide: tensor<8x16xbf16>) -> (!t, !t, !t, tensor<8x16xbf16>) {
  %plain = graph.matmul %x, %a : (!t, !t) -> !t
  %activated = plan.linear %x, %a gelu : (!t, !t) -> !t
  %dependent = graph.matmul %x, %plain : (!t, !t) -> !t
  %wider = graph.matmul %x, %wide : (!t, tensor<8x16xbf16>) -> tensor<8x16xbf16>
  return %plain, %activated, %dependent, %wider : !t, !t, !t, tensor<8x16xbf16>
}

// A large result is not computed ahead of other work, during which it would take memory.
// CHECK-LABEL: func @large_and_late(
// CHECK-NOT: plan.linear_group
func.func @large_and_late(%x: !large, %a: !large, %b: !large) -> (!large, !large) {
  %first = graph.matmul %x, %a : (!large, !large) -> !large
  %other = graph.matmul %first, %a : (!large, !large) -> !large
  %second = graph.matmul %x, %b : (!large, !large) -> !large
  return %other, %second : !large, !large
}
