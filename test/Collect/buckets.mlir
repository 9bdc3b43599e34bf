// RUN: suffuse-opt %s --grad-bucket | FileCheck %s --implicit-check-not=dist.all_reduce

dist.mesh @mesh = <["h" = 3]>
#whole = #dist.layout<@mesh, [{}]>
#owed = #dist.layout<@mesh, [{}], partial = sum {"h"}>
!few = tensor<7xf32, #owed>
!many = tensor<500000xf32, #owed>
!small = tensor<7xf32, #whole>
!large = tensor<500000xf32, #whole>

// Small sums wait for each other. A large one goes alone, as soon as its terms are there.
// CHECK-LABEL: func @backward(
// CHECK-NEXT: %[[A:.+]] = arith.negf %arg0
// CHECK-NEXT: %[[B:.+]] = arith.negf %arg1
// CHECK-NEXT: dist.all_reduce %[[B]] :
// CHECK-NEXT: %[[C:.+]] = arith.addf
// CHECK-NEXT: dist.all_reduce %[[A]], %[[C]] :
func.func @backward(%few: !few, %many: !many) -> (!small, !large, !small) attributes {grad.backward} {
  %a = arith.negf %few : !few
  %da = dist.all_reduce %a : !few -> !small
  %b = arith.negf %many : !many
  %c = arith.addf %a, %few : !few
  %db = dist.all_reduce %b : !many -> !large
  %dc = dist.all_reduce %c : !few -> !small
  return %da, %db, %dc : !small, !large, !small
}
