// RUN: suffuse-opt %s --suffuse-pipeline="until=fuse vector-bits=512" | FileCheck %s

!field = tensor<1x32x101x99xf32>
!filter = tensor<32x32x3x3xf32>

// The first convolution sums each of its tiles, and the second normalises what it reads.
// CHECK: plan.kernel @[[FIRST:.+]] parallel [1, 1, 101, 99, 32]
// CHECK: plan.multiply {{.*}} winograd = 6
// CHECK-COUNT-2: plan.store sums
// CHECK: plan.kernel @[[SECOND:.+]] parallel [1, 1, 101, 99, 32]
// CHECK: plan.multiply
// CHECK-NOT: plan.yield
// CHECK: math.tanh
// CHECK: func.func
// CHECK: %[[HIDDEN:.+]]:3 = plan.dispatch @[[FIRST]]
// CHECK-NOT: %[[HIDDEN]]#0
// CHECK: plan.dispatch @[[SECOND]]({{.*}}%[[HIDDEN]]#0
func.func @main(%x: !field) -> !field {
  %w = graph.weight "w" : !filter
  %hidden = graph.conv %x, %w pad [1, 1] [1, 1] : (!field, !filter) -> !field
  %normal = graph.norm group 4 %hidden eps 1.0e-5 : (!field) -> !field
  %active = math.tanh %normal : !field
  %y = graph.conv %active, %w pad [1, 1] [1, 1] : (!field, !filter) -> !field
  return %y : !field
}
