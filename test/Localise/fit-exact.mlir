// RUN: suffuse-opt %s --split-input-file --graph-fit-exact | FileCheck %s

module attributes {graph.numerics = #graph.numerics<exact = true>} {
  // CHECK-LABEL: func @depthwise(
  // CHECK-NOT: graph.conv
  // CHECK-COUNT-3: math.fma
  // CHECK-NOT: graph.conv
  // CHECK: return
  func.func @depthwise(%x: tensor<1x4x7xf32>, %w: tensor<4x1x3xf32>) -> tensor<1x4x5xf32> {
    %y = graph.conv %x, %w : (tensor<1x4x7xf32>, tensor<4x1x3xf32>) -> tensor<1x4x5xf32>
    return %y : tensor<1x4x5xf32>
  }

  // CHECK-LABEL: func @two_groups(
  // CHECK-COUNT-2: graph.conv {{.*}} : (tensor<1x2x7xf32>, tensor<3x2x3xf32>) -> tensor<1x3x5xf32>
  // CHECK: graph.concat
  func.func @two_groups(%x: tensor<1x4x7xf32>, %w: tensor<6x2x3xf32>) -> tensor<1x6x5xf32> {
    %y = graph.conv %x, %w : (tensor<1x4x7xf32>, tensor<6x2x3xf32>) -> tensor<1x6x5xf32>
    return %y : tensor<1x6x5xf32>
  }

  // CHECK-LABEL: func @stride_and_dilation(
  // CHECK: graph.gather {{.*}} -> tensor<1x2x9xf32>
  // CHECK: graph.conv {{.*}} stride [3] dilation [1]
  func.func @stride_and_dilation(%x: tensor<1x2x11xf32>, %w: tensor<4x2x3xf32>) -> tensor<1x4x3xf32> {
    %y = graph.conv %x, %w stride [2] dilation [3] : (tensor<1x2x11xf32>, tensor<4x2x3xf32>) -> tensor<1x4x3xf32>
    return %y : tensor<1x4x3xf32>
  }

  // CHECK-LABEL: func @a_row_is_one_dimension(
  // CHECK: graph.reduce sum %{{.+}} dims [1] : tensor<3x35xf32>
  func.func @a_row_is_one_dimension(%x: tensor<3x5x7xf32>) -> tensor<3xf32> {
    %s = graph.reduce sum %x dims [1, 2] : tensor<3x5x7xf32> -> tensor<3xf32>
    return %s : tensor<3xf32>
  }
}

// -----

module attributes {graph.numerics = #graph.numerics<exact = true>, graph.target = #graph.target<"cuda">} {
  // CHECK-LABEL: func @filter_gradient(
  // CHECK: graph.conv {{.*}} stride [1] dilation [2] {{.*}} : (tensor<4x2x7xf32>, tensor<6x2x3xf32>) -> tensor<4x6x3xf32>
  func.func @filter_gradient(%g: tensor<2x6x3xf32>, %x: tensor<2x4x7xf32>) -> tensor<6x4x3xf32> {
    %w = graph.conv_filter_grad %g, %x stride [2] dilation [1] pad [0] [0]
        : (tensor<2x6x3xf32>, tensor<2x4x7xf32>) -> tensor<6x4x3xf32>
    return %w : tensor<6x4x3xf32>
  }

  // CHECK-LABEL: func @a_row_is_summed_as_integers(
  // CHECK-COUNT-2: graph.reduce max {{.*}} -> tensor<3xi32>
  // CHECK: graph.reduce sum {{.*}} -> tensor<3xi64>
  // CHECK-NOT: graph.reduce
  func.func @a_row_is_summed_as_integers(%x: tensor<3x35xf32>) -> tensor<3xf32> {
    %s = graph.reduce sum %x dims [1] : tensor<3x35xf32> -> tensor<3xf32>
    return %s : tensor<3xf32>
  }
}
