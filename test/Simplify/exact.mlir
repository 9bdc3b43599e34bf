// RUN: suffuse-opt %s --split-input-file --graph-make-exact --graph-canonicalize | FileCheck %s

// 100 terms leave digits of 51 bits room in an i64. Without `exact` a sum stays.
// CHECK-LABEL: func @one_exact_sum(
// CHECK: %[[DIGITS:.+]] = graph.digit_sums %arg0 dims [1] width 51 : tensor<3x100xf32> -> tensor<3x5xi64>
// CHECK: %[[WIDE:.+]] = graph.from_digits %[[DIGITS]] width 51 : tensor<3x5xi64> -> tensor<3xf64>
// CHECK: arith.truncf %[[WIDE]]
// CHECK: graph.reduce sum %arg0 dims [1] :
func.func @one_exact_sum(%x: tensor<3x100xf32>) -> (tensor<3xf32>, tensor<3xf32>) {
  %exact = graph.reduce sum %x dims [1] exact : tensor<3x100xf32> -> tensor<3xf32>
  %plain = graph.reduce sum %x dims [1] : tensor<3x100xf32> -> tensor<3xf32>
  return %exact, %plain : tensor<3xf32>, tensor<3xf32>
}

// -----

module attributes {graph.numerics = #graph.numerics<exact = true>} {
  // Fifteen lines of 104 are one block, and the 60 lines hold four.
  // CHECK-LABEL: func @a_cpu_sums_blocks_first(
  // CHECK: graph.reduce sum %{{.+}} dims [3] : tensor<2x21x4x1560xf32> -> tensor<2x21x4xf32>
  // CHECK: graph.digit_sums %{{.+}} dims [1, 2]
  func.func @a_cpu_sums_blocks_first(%x: tensor<2x21x60x104xf32>) -> tensor<2xf32> {
    %s = graph.reduce sum %x dims [1, 2, 3] : tensor<2x21x60x104xf32> -> tensor<2xf32>
    return %s : tensor<2xf32>
  }

  // The three channels of a group are few terms.
  // CHECK-LABEL: func @a_group_norm_gets_its_moments(
  // CHECK: graph.digit_sums %arg0 dims [2, 3]
  // CHECK: graph.reduce sum %{{.+}} dims [2] : tensor<1x2x3xf64>
  // CHECK: graph.digit_sums squares %arg0 dims [2, 3]
  // CHECK: graph.norm group 2 %arg0 moments
  func.func @a_group_norm_gets_its_moments(%x: tensor<1x6x7x5xf32>) -> tensor<1x6x7x5xf32> {
    %y = graph.norm group 2 %x eps 1.0e-5 : (tensor<1x6x7x5xf32>) -> tensor<1x6x7x5xf32>
    return %y : tensor<1x6x7x5xf32>
  }

  // CHECK-LABEL: func @functions_stay_unfolded(
  // CHECK: %[[THREE:.+]] = arith.constant dense<3.0
  // CHECK: math.tanh %[[THREE]]
  func.func @functions_stay_unfolded() -> tensor<5xf32> {
    %half = arith.constant dense<1.5> : tensor<5xf32>
    %sum = arith.addf %half, %half : tensor<5xf32>
    %y = math.tanh %sum : tensor<5xf32>
    return %y : tensor<5xf32>
  }
}

// -----

module attributes {graph.numerics = #graph.numerics<exact = true>, graph.target = #graph.target<"cuda">} {
  // CHECK-LABEL: func @a_gpu_takes_digits_of_all_terms(
  // CHECK: graph.digit_sums %arg0 dims [1, 2, 3] width 46
  func.func @a_gpu_takes_digits_of_all_terms(%x: tensor<2x21x60x104xf32>) -> tensor<2xf32> {
    %s = graph.reduce sum %x dims [1, 2, 3] : tensor<2x21x60x104xf32> -> tensor<2xf32>
    return %s : tensor<2xf32>
  }

  // CHECK-LABEL: func @attention_is_as_with_gradients(
  // CHECK: graph.attention unfinished
  func.func @attention_is_as_with_gradients(%q: tensor<1x1x7x8xbf16>) -> tensor<1x1x7x8xbf16> {
    %y = graph.attention %q, %q, %q scale 0.5
        : (tensor<1x1x7x8xbf16>, tensor<1x1x7x8xbf16>, tensor<1x1x7x8xbf16>) -> tensor<1x1x7x8xbf16>
    return %y : tensor<1x1x7x8xbf16>
  }
}
