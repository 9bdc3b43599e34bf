// RUN: suffuse-opt %s --graph-fit-gradients | FileCheck %s --check-prefixes=CHECK,CPU
// RUN: suffuse-opt %s --graph-set-target="target=cuda" --graph-fit-gradients \
// RUN:   | FileCheck %s --check-prefixes=CHECK,CUDA

!x = tensor<1x2x600x16xbf16>
!statistics = tensor<1x2x600x3xf32>

// A CPU's tasks share out the keys, and each has terms of the queries' gradient.
// CHECK-LABEL: func @attention(
// CPU: plan.attend_grad {{.*}} -> (tensor<3x2x600x16xbf16>,
// CPU: graph.reduce sum
// CUDA: math.log
// CUDA: plan.attend_grad {{.*}} -> (tensor<1x2x600x16xbf16>,
// CUDA-NEXT: return
func.func @attention(%x: !x, %cotangent: !x, %statistics: !statistics, %y: !x) -> (!x, !x, !x) {
  %dq, %dk, %dv = graph.attention_grad %x, %x, %x by %cotangent with %statistics attended %y
      scale 0.25 : (!x, !x, !x, !x, !statistics, !x) -> (!x, !x, !x)
  return %dq, %dk, %dv : !x, !x, !x
}

// CHECK-LABEL: func @depthwise_with_uneven_padding(
// CPU-COUNT-3: graph.reduce sum
// CPU-NOT: graph.conv_filter_grad
// CUDA: %[[PADDED:.+]] = graph.concat
// CUDA: graph.conv_filter_grad %arg0, %[[PADDED]] stride [1] dilation [1] pad [0] [0]
!row = tensor<1x4x9xf32>
func.func @depthwise_with_uneven_padding(%cotangent: !row, %x: !row) -> tensor<4x1x3xf32> {
  %dw = graph.conv_filter_grad %cotangent, %x stride [1] dilation [1] pad [2] [0]
      : (!row, !row) -> tensor<4x1x3xf32>
  return %dw : tensor<4x1x3xf32>
}
