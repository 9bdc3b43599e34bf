// RUN: suffuse-opt %s --split-input-file --suffuse-pipeline="until=fuse vector-bits=512" \
// RUN:   | FileCheck %s --implicit-check-not=plan.dispatch --implicit-check-not=graph.conv

// What comes before and after a matmul joins its kernel, and the weight is read as it lies.
// CHECK-LABEL: dist.weight {{.*}} "linear"
// CHECK: plan.kernel @[[KERNEL:.+]] parallel [1, 1, 1, 14, 5]
// CHECK: plan.multiply {{.*}} transposed,
// CHECK: math.exp
// CHECK: plan.yield
// CHECK: math.tanh
// CHECK: plan.dispatch @[[KERNEL]]
func.func @main(%x: tensor<2x7x9xf32>) -> tensor<2x7x5xf32> {
  %w = graph.weight "linear" : tensor<5x9xf32>
  %t = graph.transpose %w dims [1, 0] : tensor<5x9xf32> -> tensor<9x5xf32>
  %a = math.exp %x : tensor<2x7x9xf32>
  %p = graph.matmul %a, %t : (tensor<2x7x9xf32>, tensor<9x5xf32>) -> tensor<2x7x5xf32>
  %y = math.tanh %p : tensor<2x7x5xf32>
  return %y : tensor<2x7x5xf32>
}

// -----

// A filter is transformed when it changes. A window rereads its input, which is therefore stored.
// CHECK-LABEL: dist.weight {{.*}} "filter"
// CHECK: plan.kernel @[[CONV:.+]] parallel [1, 1, 9, 7, 1]
// CHECK-NEXT: ^bb
// CHECK-NEXT: plan.multiply {{.*}} winograd = 4
// CHECK-NEXT: plan.load
// CHECK-NEXT: plan.yield
// CHECK: plan.prepare -> tensor<1x1x1x4x4x16x16xf32>
// CHECK-COUNT-3: plan.dispatch
// CHECK: plan.yield
// CHECK: plan.dispatch
// CHECK: plan.dispatch @[[CONV]]
func.func @main(%x: tensor<1x16x9x7xf32>) -> tensor<1x1x9x7xf32> {
  %w = graph.weight "filter" : tensor<1x16x3x3xf32>
  %a = math.exp %x : tensor<1x16x9x7xf32>
  %y = graph.conv %a, %w pad [1, 1] [1, 1]
      : (tensor<1x16x9x7xf32>, tensor<1x16x3x3xf32>) -> tensor<1x1x9x7xf32>
  return %y : tensor<1x1x9x7xf32>
}

// -----

// A batch of right-hand sides is the library's.
// CHECK-LABEL: dist.input {{.*}} "batched"
// CHECK: graph.matmul
func.func @main(%x: tensor<3x7x7xf32> {graph.name = "batched"}) -> tensor<3x7x7xf32> {
  %y = graph.matmul %x, %x : (tensor<3x7x7xf32>, tensor<3x7x7xf32>) -> tensor<3x7x7xf32>
  return %y : tensor<3x7x7xf32>
}
