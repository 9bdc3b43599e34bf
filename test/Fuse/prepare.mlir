// RUN: suffuse-opt %s --split-input-file --suffuse-pipeline="until=order" --plan-outline-prepare \
// RUN:   | FileCheck %s --implicit-check-not=plan.prepare

// What meets an input, or enlarges a weight, runs in each call.
// CHECK-LABEL: dist.weight {{.*}} "log_gain"
// CHECK: %[[GAIN:.+]] = plan.prepare -> tensor<5xf32>
// CHECK-NEXT: math.exp
// CHECK-NEXT: plan.yield
// CHECK: graph.broadcast %[[GAIN]]
// CHECK: arith.mulf
func.func @main(%x: tensor<7x5xf32>) -> tensor<7x5xf32> {
  %w = graph.weight "log_gain" : tensor<5xf32>
  %gain = math.exp %w : tensor<5xf32>
  %gains = graph.broadcast %gain dims [1] : tensor<5xf32> -> tensor<7x5xf32>
  %y = arith.mulf %x, %gains : tensor<7x5xf32>
  return %y : tensor<7x5xf32>
}

// -----

// A weight that is used as it is needs no preparing.
// CHECK-LABEL: dist.weight {{.*}} "gain"
// CHECK: arith.mulf
func.func @main(%x: tensor<7xf32>) -> tensor<7xf32> {
  %w = graph.weight "gain" : tensor<7xf32>
  %y = arith.mulf %x, %w : tensor<7xf32>
  return %y : tensor<7xf32>
}

// -----

// What a filter is made of is prepared, even if each call needs it too.
// CHECK-LABEL: dist.weight {{.*}} "repeated"
// CHECK: plan.prepare
// CHECK: graph.broadcast
// CHECK: plan.yield
// CHECK: graph.broadcast
func.func @main(%x: tensor<5x2x3xf32>) -> (tensor<5x5x1xf32>, tensor<5x2x3xf32>) {
  %w = graph.weight "repeated" : tensor<2x3xf32>
  %all = graph.broadcast %w dims [1, 2] : tensor<2x3xf32> -> tensor<5x2x3xf32>
  %filter = graph.reverse %all dims [2] : tensor<5x2x3xf32>
  %y = graph.conv %x, %filter : (tensor<5x2x3xf32>, tensor<5x2x3xf32>) -> tensor<5x5x1xf32>
  %z = arith.mulf %x, %all : tensor<5x2x3xf32>
  return %y, %z : tensor<5x5x1xf32>, tensor<5x2x3xf32>
}
