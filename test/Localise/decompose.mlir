// RUN: suffuse-opt %s --graph-decompose | FileCheck %s --implicit-check-not=graph.norm

// CHECK-LABEL: func @short_row_is_centred_in_f32(
// CHECK-NOT: f64
// CHECK: graph.reduce sum %arg0 dims [1]
// CHECK: %[[CENTRED:.+]] = arith.subf %arg0
// CHECK: arith.mulf %[[CENTRED]], %[[CENTRED]]
// CHECK: math.rsqrt {{.*}} : tensor<3xf32>
func.func @short_row_is_centred_in_f32(%x: tensor<3x7xf32>) -> tensor<3x7xf32> {
  %y = graph.norm layer 1 %x eps 1.0e-5 : (tensor<3x7xf32>) -> tensor<3x7xf32>
  return %y : tensor<3x7xf32>
}

// CHECK-LABEL: func @rms_takes_no_mean(
// CHECK-NEXT: arith.mulf %arg0, %arg0
// CHECK-NOT: arith.subf
func.func @rms_takes_no_mean(%x: tensor<3x7xf32>) -> tensor<3x7xf32> {
  %y = graph.norm rms 1 %x eps 1.0e-5 : (tensor<3x7xf32>) -> tensor<3x7xf32>
  return %y : tensor<3x7xf32>
}

// CHECK-LABEL: func @long_row_is_summed_in_f64(
// CHECK: graph.reduce sum {{.*}} : tensor<3x16411xf64>
// CHECK: graph.reduce sum {{.*}} : tensor<3x16411xf64>
// CHECK-NOT: graph.reduce
func.func @long_row_is_summed_in_f64(%x: tensor<3x16411xf32>) -> tensor<3x16411xf32> {
  %y = graph.norm layer 1 %x eps 1.0e-5 : (tensor<3x16411xf32>) -> tensor<3x16411xf32>
  return %y : tensor<3x16411xf32>
}

// CHECK-LABEL: func @group_is_summed_by_channel(
// CHECK-NOT: graph.reshape
// CHECK: graph.reduce sum {{.*}} -> tensor<1x6xf64>
// CHECK: graph.reduce sum {{.*}} -> tensor<1x2xf64>
func.func @group_is_summed_by_channel(%x: tensor<1x6x7xf32>) -> tensor<1x6x7xf32> {
  %y = graph.norm group 2 %x eps 1.0e-5 : (tensor<1x6x7xf32>) -> tensor<1x6x7xf32>
  return %y : tensor<1x6x7xf32>
}
