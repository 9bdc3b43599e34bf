// RUN: suffuse-opt %s --graph-set-target="vector-bits=512 tiles" --graph-fit-libraries \
// RUN:   --split-input-file | FileCheck %s

// CHECK-LABEL: func @a_batch_of_rows_fills_a_tile(
// CHECK-NEXT: graph.matmul {{.*}} -> tensor<2x8x16xbf16>
func.func @a_batch_of_rows_fills_a_tile(%x: tensor<2x8x32xbf16>, %w: tensor<32x16xbf16>) -> tensor<2x8x16xbf16> {
  %y = graph.matmul %x, %w : (tensor<2x8x32xbf16>, tensor<32x16xbf16>) -> tensor<2x8x16xbf16>
  return %y : tensor<2x8x16xbf16>
}

// CHECK-LABEL: func @each_matrix_of_a_batch_must_fill_it(
// CHECK: graph.matmul {{.*}} (tensor<2x8x32xf32>, tensor<2x32x16xf32>)
func.func @each_matrix_of_a_batch_must_fill_it(%x: tensor<2x8x32xbf16>, %w: tensor<2x32x16xbf16>) -> tensor<2x8x16xbf16> {
  %y = graph.matmul %x, %w : (tensor<2x8x32xbf16>, tensor<2x32x16xbf16>) -> tensor<2x8x16xbf16>
  return %y : tensor<2x8x16xbf16>
}

// CHECK-LABEL: func @ragged_terms(
// CHECK: graph.matmul {{.*}} -> tensor<16x16xf32>
func.func @ragged_terms(%x: tensor<16x48xbf16>, %w: tensor<48x16xbf16>) -> tensor<16x16xbf16> {
  %y = graph.matmul %x, %w : (tensor<16x48xbf16>, tensor<48x16xbf16>) -> tensor<16x16xbf16>
  return %y : tensor<16x16xbf16>
}

// CHECK-LABEL: func @ragged_columns(
// CHECK: graph.matmul {{.*}} -> tensor<16x50xf32>
func.func @ragged_columns(%x: tensor<16x32xbf16>, %w: tensor<32x50xbf16>) -> tensor<16x50xbf16> {
  %y = graph.matmul %x, %w : (tensor<16x32xbf16>, tensor<32x50xbf16>) -> tensor<16x50xbf16>
  return %y : tensor<16x50xbf16>
}

// CHECK-LABEL: func @a_convolution_may_give_wide_sums(
// CHECK-NEXT: graph.conv {{.*}} (tensor<1x32x19xbf16>, tensor<16x32x3xbf16>) -> tensor<1x16x17xf32>
func.func @a_convolution_may_give_wide_sums(%x: tensor<1x32x19xbf16>, %w: tensor<16x32x3xbf16>) -> tensor<1x16x17xf32> {
  %y = graph.conv %x, %w : (tensor<1x32x19xbf16>, tensor<16x32x3xbf16>) -> tensor<1x16x17xf32>
  return %y : tensor<1x16x17xf32>
}

// CHECK-LABEL: func @three_channels_fill_no_tile(
// CHECK: graph.conv {{.*}} (tensor<1x3x19xf32>, tensor<16x3x3xf32>)
func.func @three_channels_fill_no_tile(%x: tensor<1x3x19xbf16>, %w: tensor<16x3x3xbf16>) -> tensor<1x16x17xbf16> {
  %y = graph.conv %x, %w : (tensor<1x3x19xbf16>, tensor<16x3x3xbf16>) -> tensor<1x16x17xbf16>
  return %y : tensor<1x16x17xbf16>
}

// CHECK-LABEL: func @a_stride(
// CHECK: graph.conv {{.*}} -> tensor<1x16x17xf32>
func.func @a_stride(%x: tensor<1x32x34xbf16>, %w: tensor<16x32x2xbf16>) -> tensor<1x16x17xbf16> {
  %y = graph.conv %x, %w stride [2] : (tensor<1x32x34xbf16>, tensor<16x32x2xbf16>) -> tensor<1x16x17xbf16>
  return %y : tensor<1x16x17xbf16>
}

// CHECK-LABEL: func @a_dilation(
// CHECK: graph.conv {{.*}} -> tensor<1x16x17xf32>
func.func @a_dilation(%x: tensor<1x32x19xbf16>, %w: tensor<16x32x2xbf16>) -> tensor<1x16x17xbf16> {
  %y = graph.conv %x, %w dilation [2] : (tensor<1x32x19xbf16>, tensor<16x32x2xbf16>) -> tensor<1x16x17xbf16>
  return %y : tensor<1x16x17xbf16>
}

// CHECK-LABEL: func @bf16_holds_fp8(
// CHECK: graph.matmul {{.*}} (tensor<32x32xbf16>, tensor<32x32xbf16>) -> tensor<32x32xf32>
func.func @bf16_holds_fp8(%x: tensor<32x32xf8E4M3FN>) -> tensor<32x32xf32> {
  %y = graph.matmul %x, %x : (tensor<32x32xf8E4M3FN>, tensor<32x32xf8E4M3FN>) -> tensor<32x32xf32>
  return %y : tensor<32x32xf32>
}

// CHECK-LABEL: func @f16_is_widened(
// CHECK: graph.matmul {{.*}} -> tensor<32x32xf32>
func.func @f16_is_widened(%x: tensor<32x32xf16>) -> tensor<32x32xf16> {
  %y = graph.matmul %x, %x : (tensor<32x32xf16>, tensor<32x32xf16>) -> tensor<32x32xf16>
  return %y : tensor<32x32xf16>
}

// -----

// CHECK-LABEL: func @exact_sums_stay_our_own(
// CHECK: graph.matmul {{.*}} -> tensor<32x32xf32>
module attributes {graph.numerics = #graph.numerics<exact = true>} {
  func.func @exact_sums_stay_our_own(%x: tensor<32x32xbf16>) -> tensor<32x32xbf16> {
    %y = graph.matmul %x, %x : (tensor<32x32xbf16>, tensor<32x32xbf16>) -> tensor<32x32xbf16>
    return %y : tensor<32x32xbf16>
  }
}
