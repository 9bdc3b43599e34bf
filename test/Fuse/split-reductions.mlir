// RUN: suffuse-opt %s --plan-split-reductions | FileCheck %s --implicit-check-not=graph.

// CHECK-LABEL: func @one_sweep_is_left_alone(
// CHECK: graph.reduce sum %arg0 dims [1]
func.func @one_sweep_is_left_alone(%x: tensor<3x16384xf32>) -> tensor<3xf32> {
  %y = graph.reduce sum %x dims [1] : tensor<3x16384xf32> -> tensor<3xf32>
  return %y : tensor<3xf32>
}

// CHECK-LABEL: func @whole_dimensions_are_passes(
// CHECK: %[[ROWS:.+]] = graph.reduce sum %arg0 dims [1]
// CHECK: graph.reduce sum %[[ROWS]] dims [0]
func.func @whole_dimensions_are_passes(%x: tensor<67x257xf32>) -> tensor<f32> {
  %y = graph.reduce sum %x dims [0, 1] : tensor<67x257xf32> -> tensor<f32>
  return %y : tensor<f32>
}

// CHECK-LABEL: func @long_dimension_is_cut_evenly(
// CHECK: graph.reshape %arg0 : tensor<30003xf32> -> tensor<3x10001xf32>
// CHECK: graph.reduce sum {{.*}} dims [1]
// CHECK: graph.reduce sum {{.*}} dims [0]
func.func @long_dimension_is_cut_evenly(%x: tensor<30003xf32>) -> tensor<f32> {
  %y = graph.reduce sum %x dims [0] : tensor<30003xf32> -> tensor<f32>
  return %y : tensor<f32>
}

// CHECK-LABEL: func @prime_length_is_padded_with_the_identity(
// CHECK: %[[LOWEST:.+]] = arith.constant dense<0xFF800000>
// CHECK: graph.concat %arg0, %[[LOWEST]]
// CHECK: graph.reshape
// CHECK-COUNT-2: graph.reduce max
func.func @prime_length_is_padded_with_the_identity(%x: tensor<16411xf32>) -> tensor<f32> {
  %y = graph.reduce max %x dims [0] : tensor<16411xf32> -> tensor<f32>
  return %y : tensor<f32>
}
