// RUN: suffuse-opt %s --split-input-file --suffuse-pipeline="until=fuse vector-bits=512" \
// RUN:   | FileCheck %s --implicit-check-not=graph.conv --implicit-check-not=graph.matmul

// CHECK-LABEL: dist.output {{.*}} "filter"
// CHECK: plan.filter_grad
// CHECK-NOT: matmul
!x = tensor<1x16x40x40xf32>
!w = tensor<16x16x3x3xf32>
func.func @main(%x: !x, %w: !w, %cotangent: !x) -> (!w {graph.name = "filter"}) {
  %y = graph.conv %x, %w pad [1, 1] [1, 1] : (!x, !w) -> !x
  %dw = grad.vjp(%y : !x) by(%cotangent) for(%w : !w)
  return %dw : !w
}

// -----

// Neither operand is transposed in memory.
// CHECK-LABEL: dist.output {{.*}} "weight"
// CHECK: plan.filter_grad {{.*}}matmul
!x = tensor<512x32xf32>
!w = tensor<32x32xf32>
func.func @main(%x: !x, %w: !w, %cotangent: !x) -> (!w {graph.name = "weight"}) {
  %y = graph.matmul %x, %w : (!x, !w) -> !x
  %dw = grad.vjp(%y : !x) by(%cotangent) for(%w : !w)
  return %dw : !w
}
