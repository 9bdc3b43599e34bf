// RUN: suffuse-opt %s --suffuse-infer --suffuse-collect --mlir-print-local-scope \
// RUN:   | FileCheck %s --implicit-check-not="= dist."

dist.mesh @mesh = <["h" = 5]>
#rows = #dist.layout<@mesh, [{"h"}, {}]>
#whole = #dist.layout<@mesh, [{}]>
!terms = tensor<33x7xf32>

// CHECK-LABEL: func @sums_are_subtracted_before_they_travel(
// CHECK: %[[TERM:.+]] = arith.subf {{.*}} partial = sum {"h"}
// CHECK: = dist.all_reduce %[[TERM]] because
func.func @sums_are_subtracted_before_they_travel(%a: !terms {dist.layout = #rows}, %b: !terms {dist.layout = #rows})
    -> (tensor<7xf32> {dist.layout = #whole}) {
  %s = graph.reduce sum %a dims [0] : !terms -> tensor<7xf32>
  %t = graph.reduce sum %b dims [0] : !terms -> tensor<7xf32>
  %y = arith.subf %s, %t : tensor<7xf32>
  return %y : tensor<7xf32>
}

// CHECK-LABEL: func @maxima_are_combined_before_they_are_added(
// CHECK: %[[BOTH:.+]]:2 = dist.{{all_reduce|reduce_scatter}}
// CHECK: arith.addf %[[BOTH]]#0, %[[BOTH]]#1
func.func @maxima_are_combined_before_they_are_added(%a: !terms {dist.layout = #rows}, %b: !terms {dist.layout = #rows})
    -> tensor<7xf32> {
  %s = graph.reduce max %a dims [0] : !terms -> tensor<7xf32>
  %t = graph.reduce max %b dims [0] : !terms -> tensor<7xf32>
  %y = arith.addf %s, %t : tensor<7xf32>
  return %y : tensor<7xf32>
}

// CHECK-LABEL: func @a_large_sum_takes_two_steps(
// CHECK: %[[PART:.+]] = dist.reduce_scatter
// CHECK: = dist.all_gather %[[PART]]
func.func @a_large_sum_takes_two_steps(%x: tensor<33x9001xf32> {dist.layout = #rows})
    -> (tensor<9001xf32> {dist.layout = #whole}) {
  %y = graph.reduce sum %x dims [0] : tensor<33x9001xf32> -> tensor<9001xf32>
  return %y : tensor<9001xf32>
}

// CHECK-LABEL: func @a_large_broadcast_takes_two_steps(
// CHECK: %[[PART:.+]] = dist.scatter %arg0
// CHECK: = dist.all_gather %[[PART]]
func.func @a_large_broadcast_takes_two_steps(%x: tensor<9001xf32> {dist.layout = #dist.layout<@mesh, [{}], root = {"h"}>})
    -> (tensor<9001xf32> {dist.layout = #whole}) {
  return %x : tensor<9001xf32>
}
