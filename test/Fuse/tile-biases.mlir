// RUN: suffuse-opt %s --split-input-file --graph-set-target="vector-bits=512 tiles" \
// RUN:   --suffuse-pipeline="until=plan" | FileCheck %s --implicit-check-not=plan.launch

// CHECK-LABEL: dist.input {{.*}} "of_a_wide_product"
// CHECK: plan.call "matmul"(%{{[0-9]+}}, %{{[0-9]+}}, %{{[0-9]+}})
func.func @main(%x: tensor<32x32xbf16>, %bias: tensor<32xbf16> {graph.name = "of_a_wide_product"})
    -> tensor<32x32xbf16> {
  %product = graph.matmul %x, %x : (tensor<32x32xbf16>, tensor<32x32xbf16>) -> tensor<32x32xf32>
  %wide = arith.extf %bias : tensor<32xbf16> to tensor<32xf32>
  %rows = graph.broadcast %wide dims [1] : tensor<32xf32> -> tensor<32x32xf32>
  %sum = arith.addf %product, %rows : tensor<32x32xf32>
  %y = arith.truncf %sum : tensor<32x32xf32> to tensor<32x32xbf16>
  return %y : tensor<32x32xbf16>
}

// -----

// Only a GPU may leave this rounding out.
// CHECK-LABEL: dist.input {{.*}} "after_a_rounding"
// CHECK: plan.call "matmul"(%{{[0-9]+}}, %{{[0-9]+}})
// CHECK: plan.launch
func.func @main(%x: tensor<32x32xbf16>, %shift: tensor<32xbf16> {graph.name = "after_a_rounding"})
    -> tensor<32x32xbf16> {
  %product = graph.matmul %x, %x : (tensor<32x32xbf16>, tensor<32x32xbf16>) -> tensor<32x32xbf16>
  %rows = graph.broadcast %shift dims [1] : tensor<32xbf16> -> tensor<32x32xbf16>
  %y = arith.addf %product, %rows : tensor<32x32xbf16>
  return %y : tensor<32x32xbf16>
}
