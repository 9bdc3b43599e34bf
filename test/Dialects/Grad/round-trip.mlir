// RUN: suffuse-opt %s | suffuse-opt | FileCheck %s
// RUN: suffuse-opt %s --mlir-print-op-generic | suffuse-opt | FileCheck %s

!x = tensor<4xf32>

// CHECK-LABEL: func @gradients(
// CHECK-NEXT: %[[IN:.+]] = grad.checkpoint %arg0 : tensor<4xf32>
// CHECK-NEXT: %[[FIXED:.+]] = grad.detach %[[IN]] : tensor<4xf32>
// CHECK-NEXT: %[[OWN:.+]] = grad.custom(%[[FIXED]] : tensor<4xf32>) from(%[[IN]] : tensor<4xf32>) {
// CHECK: grad.yield %{{.+}} : tensor<4xf32>
// CHECK: %[[OUT:.+]] = grad.checkpoint end %[[OWN]]
// CHECK-NEXT: grad.vjp(%[[OUT]] : tensor<4xf32>) by(%arg1) for(%arg0 : tensor<4xf32>) if %arg2 : tensor<1xi1>
func.func @gradients(%x: !x, %cotangent: !x, %present: tensor<1xi1>) -> !x {
  %in = grad.checkpoint %x : !x
  %fixed = grad.detach %in : !x
  %own = grad.custom(%fixed : !x) from(%in : !x) {
  ^bb0(%g: !x):
    grad.yield %g : !x
  }
  %out = grad.checkpoint end %own : !x
  %dx = grad.vjp(%out : !x) by(%cotangent) for(%x : !x) if %present : tensor<1xi1>
  return %dx : !x
}

// CHECK-LABEL: func @transposed(
// CHECK-NEXT: grad.conv_transpose %arg0, %arg1 bias %arg2 stride [2] dilation [1] pad [1]
func.func @transposed(%x: tensor<1x2x5xf32>, %w: tensor<2x4x3xf32>, %b: !x) -> tensor<1x4x9xf32> {
  %y = grad.conv_transpose %x, %w bias %b stride [2] dilation [1] pad [1]
      : (tensor<1x2x5xf32>, tensor<2x4x3xf32>, !x) -> tensor<1x4x9xf32>
  return %y : tensor<1x4x9xf32>
}
