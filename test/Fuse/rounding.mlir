// RUN: suffuse-opt %s --suffuse-pipeline="until=fuse" | FileCheck %s

// The sum takes the product as it would have been stored.
// CHECK: plan.kernel
// CHECK: %[[PRODUCT:.+]] = arith.mulf {{.*}} : f32
// CHECK-NEXT: %[[ROUNDED:.+]] = arith.truncf %[[PRODUCT]] {{.*}}to bf16
// CHECK-NEXT: %[[WIDE:.+]] = arith.extf %[[ROUNDED]]
// CHECK: arith.addf %[[WIDE]]
// CHECK-NOT: plan.kernel
func.func @main(%x: tensor<7xbf16>, %y: tensor<7xbf16>) -> tensor<7xbf16> {
  %product = arith.mulf %x, %y : tensor<7xbf16>
  %sum = arith.addf %product, %x : tensor<7xbf16>
  return %sum : tensor<7xbf16>
}
