// RUN: suffuse-opt %s --split-input-file --suffuse-pipeline="until=plan cuda" \
// RUN:   | FileCheck %s --implicit-check-not=plan.launch

// CHECK-LABEL: dist.input {{.*}} "of_columns"
// CHECK: plan.call "matmul"(%{{[0-9]+}}, %{{[0-9]+}}, %{{[0-9]+}})
func.func @main(%x: tensor<7x7xf32>, %bias: tensor<7xf32> {graph.name = "of_columns"})
    -> tensor<7x7xf32> {
  %product = graph.matmul %x, %x : (tensor<7x7xf32>, tensor<7x7xf32>) -> tensor<7x7xf32>
  %rows = graph.broadcast %bias dims [1] : tensor<7xf32> -> tensor<7x7xf32>
  %y = arith.addf %rows, %product : tensor<7x7xf32>
  return %y : tensor<7x7xf32>
}

// -----

// CHECK-LABEL: dist.input {{.*}} "of_rows"
// CHECK-NOT: bias
// CHECK: plan.launch
func.func @main(%x: tensor<7x7xf32>, %offsets: tensor<7xf32> {graph.name = "of_rows"})
    -> tensor<7x7xf32> {
  %product = graph.matmul %x, %x : (tensor<7x7xf32>, tensor<7x7xf32>) -> tensor<7x7xf32>
  %columns = graph.broadcast %offsets dims [0] : tensor<7xf32> -> tensor<7x7xf32>
  %y = arith.addf %product, %columns : tensor<7x7xf32>
  return %y : tensor<7x7xf32>
}

// -----

// CHECK-LABEL: dist.input {{.*}} "of_a_wide_product"
// CHECK: plan.call "matmul"(%{{[0-9]+}}, %{{[0-9]+}}, %{{[0-9]+}})
func.func @main(%x: tensor<7x7xf16>, %bias: tensor<7xf16> {graph.name = "of_a_wide_product"})
    -> tensor<7x7xf16> {
  %product = graph.matmul %x, %x : (tensor<7x7xf16>, tensor<7x7xf16>) -> tensor<7x7xf32>
  %wide = arith.extf %bias : tensor<7xf16> to tensor<7xf32>
  %rows = graph.broadcast %wide dims [1] : tensor<7xf32> -> tensor<7x7xf32>
  %sum = arith.addf %product, %rows : tensor<7x7xf32>
  %y = arith.truncf %sum : tensor<7x7xf32> to tensor<7x7xf16>
  return %y : tensor<7x7xf16>
}

// -----

// CHECK-LABEL: dist.input {{.*}} "after_a_rounding"
// CHECK-NOT: bias
// CHECK: plan.launch
func.func @main(%x: tensor<7x7xf16>, %shift: tensor<7xf16> {graph.name = "after_a_rounding"})
    -> tensor<7x7xf16> {
  %product = graph.matmul %x, %x : (tensor<7x7xf16>, tensor<7x7xf16>) -> tensor<7x7xf16>
  %rows = graph.broadcast %shift dims [1] : tensor<7xf16> -> tensor<7x7xf16>
  %y = arith.addf %product, %rows : tensor<7x7xf16>
  return %y : tensor<7x7xf16>
}
