// RUN: suffuse-opt %s --split-input-file --suffuse-pipeline="until=order" \
// RUN:   | FileCheck %s --implicit-check-not=plan.reorder

// Two convolutions change the order once on the way in and once on the way out.
// CHECK-LABEL: dist.weight {{.*}} "filter"
// CHECK: plan.reorder {{.*}} {plan.order = [array<i64: 0, 2, 1>]}
// CHECK: graph.conv
// CHECK: math.tanh {{.*}} {plan.order = [array<i64: 0, 2, 1>]}
// CHECK: graph.conv
// CHECK: %[[Y:.+]] = plan.reorder %{{[0-9]+}} :
// CHECK: dist.write @{{.+}}, %[[Y]]
func.func @main(%x: tensor<1x3x7xf32>) -> tensor<1x3x7xf32> {
  %w = graph.weight "filter" : tensor<3x3x1xf32>
  %a = graph.conv %x, %w : (tensor<1x3x7xf32>, tensor<3x3x1xf32>) -> tensor<1x3x7xf32>
  %b = math.tanh %a : tensor<1x3x7xf32>
  %y = graph.conv %b, %w : (tensor<1x3x7xf32>, tensor<3x3x1xf32>) -> tensor<1x3x7xf32>
  return %y : tensor<1x3x7xf32>
}

// -----

// The library reads a transposed matrix as it lies.
// CHECK-LABEL: dist.weight {{.*}} "matrix"
// CHECK: %[[W:.+]] = graph.transpose {{.*}} {plan.order = [array<i64: 1, 0>]}
// CHECK: graph.matmul %{{.+}}, %[[W]]
func.func @main(%x: tensor<3x5xf32>) -> tensor<3x7xf32> {
  %w = graph.weight "matrix" : tensor<7x5xf32>
  %t = graph.transpose %w dims [1, 0] : tensor<7x5xf32> -> tensor<5x7xf32>
  %y = graph.matmul %x, %t : (tensor<3x5xf32>, tensor<5x7xf32>) -> tensor<3x7xf32>
  return %y : tensor<3x7xf32>
}

// -----

// Noise is drawn in the order that its consumer wants.
// CHECK-LABEL: dist.weight {{.*}} "of_noise"
// CHECK: graph.random {{.*}} {plan.order = [array<i64: 0, 2, 1>]}
// CHECK: graph.conv
func.func @main() -> tensor<1x1x7xf32> {
  %w = graph.weight "of_noise" : tensor<1x3x1xf32>
  %x = sampler.noise normal : tensor<1x3x7xf32>
  %y = graph.conv %x, %w : (tensor<1x3x7xf32>, tensor<1x3x1xf32>) -> tensor<1x1x7xf32>
  return %y : tensor<1x1x7xf32>
}
