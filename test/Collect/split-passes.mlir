// RUN: suffuse-opt %s --split-input-file --suffuse-pipeline="until=collect" | FileCheck %s

// The product is saved, in its layout. The activation is cheap, and is computed again.
// CHECK-LABEL: func @forward(
// CHECK: %[[H:.+]] = graph.matmul
// CHECK: return %{{.+}}, %[[H]] :
// CHECK-LABEL: func @backward(
// CHECK-SAME: %[[H:[^:]+]]: tensor<64x8xf32, #{{[a-z0-9]+}}> {grad.saved})
// CHECK: math.sin %[[H]]
// CHECK: math.cos %[[H]]
dist.mesh @mesh = <["h" = 2]>
#rows = #dist.layout<@mesh, [{"h"}, {}]>
!x = tensor<64x8xf32>
!w = tensor<8x8xf32>
func.func @main(%x: !x {dist.layout = #rows}, %cotangent: !x {grad.backward})
    -> (!x, !x {grad.backward}, !w {grad.backward}) {
  %a = graph.weight "a" : !w
  %b = graph.weight "b" : !w
  %h = graph.matmul %x, %a : (!x, !w) -> !x
  %active = math.sin %h : !x
  %y = graph.matmul %active, %b : (!x, !w) -> !x
  %dx, %db = grad.vjp(%y : !x) by(%cotangent) for(%x, %b : !x, !w)
  return %y, %dx, %db : !x, !x, !w
}

// -----

// Between checkpoints a product is repeated too.
// CHECK-LABEL: func @forward(
// CHECK: return %{{.+}}, %arg0 :
// CHECK-LABEL: func @backward(
// CHECK-SAME: %[[X:[^:]+]]: tensor<64x8xf32, #{{[a-z0-9]+}}> {grad.saved})
// CHECK: %[[H:.+]] = graph.matmul %[[X]]
// CHECK: math.cos %[[H]]
!x = tensor<64x8xf32>
!wide = tensor<64x32xf32>
func.func @main(%x: !x, %cotangent: !wide {grad.backward}) -> (!wide, !x {grad.backward}) {
  %w = graph.weight "w" : tensor<8x32xf32>
  %in = grad.checkpoint %x : !x
  %h = graph.matmul %in, %w : (!x, tensor<8x32xf32>) -> !wide
  %active = math.sin %h : !wide
  %y = grad.checkpoint end %active : !wide
  %dx = grad.vjp(%y : !wide) by(%cotangent) for(%x : !x)
  return %y, %dx : !wide, !x
}
