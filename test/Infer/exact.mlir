// RUN: suffuse-opt %s --split-input-file --suffuse-pipeline="until=collect" --mlir-print-local-scope \
// RUN:   | FileCheck %s --implicit-check-not="partial = sum"

// Only the digits travel.
// CHECK-LABEL: func @split_sum(
// CHECK: graph.digit_sums %arg0 {{.*}} partial = digits {"h"}
// CHECK-NEXT: dist.all_reduce
// CHECK-NEXT: graph.from_digits
module attributes {graph.numerics = #graph.numerics<exact = true>} {
  dist.mesh @mesh = <["h" = 4]>
  func.func @split_sum(%x: tensor<3x1001xf32> {dist.layout = #dist.layout<@mesh, [{}, {"h"}]>})
      -> (tensor<3xf32> {dist.layout = #dist.layout<@mesh, [{}]>}) {
    %s = graph.reduce sum %x dims [1] : tensor<3x1001xf32> -> tensor<3xf32>
    return %s : tensor<3xf32>
  }
}

// -----

// CHECK-LABEL: func @split_contraction(
// CHECK: dist.all_{{to_all|gather}} %arg0
// CHECK: graph.matmul
module attributes {graph.numerics = #graph.numerics<exact = true>} {
  dist.mesh @mesh = <["h" = 4]>
  func.func @split_contraction(%x: tensor<30x1001xf32> {dist.layout = #dist.layout<@mesh, [{}, {"h"}]>})
      -> tensor<30x2xf32> {
    %w = graph.weight "w" : tensor<1001x2xf32>
    %y = graph.matmul %x, %w : (tensor<30x1001xf32>, tensor<1001x2xf32>) -> tensor<30x2xf32>
    return %y : tensor<30x2xf32>
  }
}
