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
