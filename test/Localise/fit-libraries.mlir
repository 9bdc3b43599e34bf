// RUN: suffuse-opt %s --graph-fit-libraries | FileCheck %s
// RUN: suffuse-opt %s --graph-set-target="target=cuda" --graph-fit-libraries \
// RUN:   | FileCheck %s --check-prefix=CUDA --implicit-check-not=arith.extf

// CHECK-LABEL: func @narrow_product_is_widened(
// CHECK: %[[WIDE:.+]] = graph.matmul {{.*}} -> tensor<7x7xf32>
// CHECK-NEXT: arith.truncf %[[WIDE]]
func.func @narrow_product_is_widened(%x: tensor<7x7xbf16>) -> tensor<7x7xbf16> {
  %y = graph.matmul %x, %x : (tensor<7x7xbf16>, tensor<7x7xbf16>) -> tensor<7x7xbf16>
  return %y : tensor<7x7xbf16>
}

// CHECK-LABEL: func @f64_product_is_a_reduction(
// CHECK-NOT: graph.matmul
// CHECK: graph.reduce sum {{.*}} dims [1] : tensor<7x7x7xf64>
// CHECK-NEXT: return
func.func @f64_product_is_a_reduction(%x: tensor<7x7xf64>) -> tensor<7x7xf64> {
  %y = graph.matmul %x, %x : (tensor<7x7xf64>, tensor<7x7xf64>) -> tensor<7x7xf64>
  return %y : tensor<7x7xf64>
}

// One more output at the start is the price of a stride of padding there.
// CHECK-LABEL: func @uneven_padding(
// CHECK-NOT: graph.slice
// CUDA-LABEL: func @uneven_padding(
// CUDA: %[[WIDER:.+]] = graph.conv {{.*}} pad [2] [2] : {{.*}} -> tensor<1x1x5xf32>
// CUDA-NEXT: graph.slice %[[WIDER]] start [0, 0, 1]
func.func @uneven_padding(%x: tensor<1x1x8xf32>, %w: tensor<1x1x3xf32>) -> tensor<1x1x4xf32> {
  %y = graph.conv %x, %w stride [2] pad [0] [1] : (tensor<1x1x8xf32>, tensor<1x1x3xf32>) -> tensor<1x1x4xf32>
  return %y : tensor<1x1x4xf32>
}
