// RUN: suffuse-opt %s --canonicalize | FileCheck %s

!t = tensor<1xf32>

// CHECK-LABEL: func @a_long_join_becomes_a_tree
// CHECK-NEXT: %[[FIRST:.+]] = graph.concat {{.*}} -> tensor<16xf32>
// CHECK-NEXT: %[[REST:.+]] = graph.concat {{.*}} -> tensor<2xf32>
// CHECK-NEXT: graph.concat %[[FIRST]], %[[REST]] dim 0
func.func @a_long_join_becomes_a_tree(%a: !t, %b: !t) -> tensor<18xf32> {
  %y = graph.concat %a, %b, %a, %b, %a, %b, %a, %b, %a, %b, %a, %b, %a, %b, %a, %b, %a, %b dim 0
      : (!t, !t, !t, !t, !t, !t, !t, !t, !t, !t, !t, !t, !t, !t, !t, !t, !t, !t) -> tensor<18xf32>
  return %y : tensor<18xf32>
}
