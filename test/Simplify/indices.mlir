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

// CHECK-LABEL: func @only_a_check_that_may_fail_stays
// CHECK-NOT: "below five"
// CHECK: graph.check {{.*}} "below four"
// CHECK-NOT: graph.check
func.func @only_a_check_that_may_fail_stays() {
  %index = graph.iota strides [1] : tensor<5xi64>
  %five = arith.constant dense<5> : tensor<5xi64>
  %four = arith.constant dense<4> : tensor<5xi64>
  %holds = arith.cmpi slt, %index, %five : tensor<5xi64>
  graph.check %holds else "below five" : tensor<5xi1>
  %fails = arith.cmpi slt, %index, %four : tensor<5xi64>
  graph.check %fails else "below four" : tensor<5xi1>
  return
}
