// RUN: suffuse-opt %s --suffuse-pipeline="until=fuse cuda" \
// RUN:   | FileCheck %s --implicit-check-not=plan.kernel

!x = tensor<8x256xf32>
!table = tensor<16x256xf32>

// Two kernels that differ only in which row of a table they read are one.
// CHECK: plan.kernel @[[KERNEL:.+]] parallel
// CHECK: plan.alias {{.*}} at 768 : tensor<16x256xf32> -> tensor<256xf32>
// CHECK: plan.dispatch @[[KERNEL]]
// CHECK: plan.alias {{.*}} at 2304 : tensor<16x256xf32> -> tensor<256xf32>
// CHECK: plan.dispatch @[[KERNEL]]
func.func @main(%x: !x, %table: !table, %w: tensor<256x256xf32>) -> !x {
  %third = graph.slice %table start [3, 0] step [1, 1] : !table -> tensor<1x256xf32>
  %first_scale = graph.broadcast %third dims [0, 1] : tensor<1x256xf32> -> !x
  %scaled = arith.mulf %x, %first_scale : !x
  %y = graph.matmul %scaled, %w : (!x, tensor<256x256xf32>) -> !x
  %ninth = graph.slice %table start [9, 0] step [1, 1] : !table -> tensor<1x256xf32>
  %second_scale = graph.broadcast %ninth dims [0, 1] : tensor<1x256xf32> -> !x
  %z = arith.mulf %y, %second_scale : !x
  return %z : !x
}
