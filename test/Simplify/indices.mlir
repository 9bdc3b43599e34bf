// RUN: suffuse-opt %s --canonicalize | FileCheck %s

// CHECK-LABEL: func @known
// CHECK-NEXT: %[[INDICES:.+]] = arith.constant dense<[0, 2, 4, 1, 3]>
// CHECK-NEXT: graph.gather %arg0, %[[INDICES]]
func.func @known(%x: tensor<5xf32>) -> tensor<5xf32> {
  %even = graph.iota strides [2] : tensor<5xi64>
  %five = arith.constant dense<5> : tensor<5xi64>
  %wrapped = arith.remsi %even, %five : tensor<5xi64>
  %y = graph.gather %x, %wrapped dim 0 : (tensor<5xf32>, tensor<5xi64>) -> tensor<5xf32>
  return %y : tensor<5xf32>
}

// CHECK-LABEL: func @depends_on_an_input
// CHECK: %[[INDICES:.+]] = arith.addi
// CHECK-NEXT: graph.gather %arg0, %[[INDICES]]
func.func @depends_on_an_input(%x: tensor<5xf32>, %shift: tensor<5xi64>) -> tensor<5xf32> {
  %place = graph.iota strides [1] : tensor<5xi64>
  %moved = arith.addi %place, %shift : tensor<5xi64>
  %y = graph.gather %x, %moved dim 0 : (tensor<5xf32>, tensor<5xi64>) -> tensor<5xf32>
  return %y : tensor<5xf32>
}
