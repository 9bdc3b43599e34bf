// RUN: suffuse-opt %s --dist-merge-collectives | FileCheck %s --implicit-check-not="= dist."

dist.mesh @mesh = <["h" = 3]>
#split = #dist.layout<@mesh, [{"h"}]>
#whole = #dist.layout<@mesh, [{}]>
#owed = #dist.layout<@mesh, [{}], partial = sum {"h"}>
!terms = tensor<7xf32, #owed>
!sum = tensor<7xf32, #whole>

// What uses the first sum moves down past both.
// CHECK-LABEL: func @sums_of_any_size_join(
// CHECK-NEXT: %[[SUMS:.+]]:2 = dist.all_reduce %arg0, %arg1
// CHECK-NEXT: %[[EXP:.+]] = math.exp %[[SUMS]]#0
// CHECK-NEXT: return %[[EXP]], %[[SUMS]]#1
func.func @sums_of_any_size_join(%a: !terms, %b: tensor<5xf32, #owed>) -> (!sum, tensor<5xf32, #whole>) {
  %s = dist.all_reduce %a : !terms -> !sum
  %e = math.exp %s : !sum
  %t = dist.all_reduce %b : tensor<5xf32, #owed> -> tensor<5xf32, #whole>
  return %e, %t : !sum, tensor<5xf32, #whole>
}

// CHECK-LABEL: func @a_dependent_one_waits(
// CHECK: = dist.all_gather %arg0 :
// CHECK: = dist.local_slice
// CHECK: = dist.all_gather
!shards = tensor<7xf32, #split>
func.func @a_dependent_one_waits(%x: !shards) -> !sum {
  %all = dist.all_gather %x : !shards -> !sum
  %back = graph.reverse %all dims [0] : !sum
  %own = dist.local_slice %back : !sum -> !shards
  %y = dist.all_gather %own : !shards -> !sum
  return %y : !sum
}

// CHECK-LABEL: func @element_types_stay_apart(
// CHECK: = dist.all_reduce %arg0 :
// CHECK: = dist.all_reduce %arg1 :
func.func @element_types_stay_apart(%a: !terms, %b: tensor<7xi32, #owed>) -> (!sum, tensor<7xi32, #whole>) {
  %s = dist.all_reduce %a : !terms -> !sum
  %t = dist.all_reduce %b : tensor<7xi32, #owed> -> tensor<7xi32, #whole>
  return %s, %t : !sum, tensor<7xi32, #whole>
}

// CHECK-LABEL: func @large_ones_stay_apart(
// CHECK: = dist.all_reduce %arg0 :
// CHECK: = dist.all_reduce %arg1 :
!many = tensor<9001xf32, #owed>
!large = tensor<9001xf32, #whole>
func.func @large_ones_stay_apart(%a: !terms, %b: !many) -> (!sum, !large) {
  %s = dist.all_reduce %a : !terms -> !sum
  %t = dist.all_reduce %b : !many -> !large
  return %s, %t : !sum, !large
}
