// RUN: suffuse-opt %s --split-input-file --sampler-expand --canonicalize --cse \
// RUN:   | FileCheck %s --implicit-check-not=" grad."

// The terms of a value that is used twice add up, and what is detached gives none.
// CHECK-LABEL: func @main(
// CHECK-NEXT: %[[Y:.+]] = math.exp %arg0
// CHECK-NEXT: %[[OF_Y:.+]] = arith.mulf %arg1, %arg0
// CHECK-NEXT: %[[OF_X:.+]] = arith.mulf %[[OF_Y]], %[[Y]]
// CHECK-NEXT: %[[SUM:.+]] = arith.addf %arg1, %[[OF_X]]
// CHECK-NEXT: return %[[SUM]]
!x = tensor<4xf32>
func.func @main(%x: !x, %cotangent: !x) -> !x {
  %fixed = grad.detach %x : !x
  %y = math.exp %x : !x
  %product = arith.mulf %y, %fixed : !x
  %sum = arith.addf %product, %x : !x
  %dx = grad.vjp(%sum : !x) by(%cotangent) for(%x : !x)
  return %dx : !x
}

// -----

// A custom derivative takes the place of that of its values.
// CHECK-LABEL: func @main(
// CHECK-NEXT: %[[Y:.+]] = math.floor %arg0
// CHECK-NEXT: %[[DX:.+]] = arith.negf %arg1
// CHECK-NEXT: return %[[Y]], %[[DX]]
!x = tensor<4xf32>
func.func @main(%x: !x, %cotangent: !x) -> (!x, !x) {
  %floor = math.floor %x : !x
  %y = grad.custom(%floor : !x) from(%x : !x) {
  ^bb0(%g: !x):
    %reversed = arith.negf %g : !x
    grad.yield %reversed : !x
  }
  %dx = grad.vjp(%y : !x) by(%cotangent) for(%x : !x)
  return %y, %dx : !x, !x
}

// -----

// Only the gradient that is asked for is computed.
// CHECK-LABEL: func @main(
// CHECK-NEXT: graph.conv_filter_grad %arg2, %arg0 stride [2] dilation [1] pad [1] [1]
// CHECK-NEXT: return
!x = tensor<1x2x9xf32>
!w = tensor<4x2x3xf32>
!y = tensor<1x4x5xf32>
func.func @main(%x: !x, %w: !w, %cotangent: !y) -> !w {
  %y = graph.conv %x, %w stride [2] pad [1] [1] : (!x, !w) -> !y
  %dw = grad.vjp(%y : !y) by(%cotangent) for(%w : !w)
  return %dw : !w
}

// -----

// Attention stays whole, and leaves its statistics for its gradient.
// CHECK-LABEL: func @main(
// CHECK-NOT: graph.matmul
// CHECK: graph.attention unfinished %arg0, %arg0, %arg0
// CHECK-NOT: graph.matmul
// CHECK: graph.attention_grad %arg0, %arg0, %arg0 by %arg1 with
// CHECK-NOT: graph.matmul
!x = tensor<1x2x5x8xf32>
func.func @main(%x: !x, %cotangent: !x) -> !x {
  %y = graph.attention %x, %x, %x scale 0.5 : (!x, !x, !x) -> !x
  %dx = grad.vjp(%y : !x) by(%cotangent) for(%x : !x)
  return %dx : !x
}
