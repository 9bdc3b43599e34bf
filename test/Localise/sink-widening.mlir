// RUN: suffuse-opt %s --split-input-file --suffuse-pipeline="until=localise" | FileCheck %s
// RUN: suffuse-opt %s --split-input-file --suffuse-pipeline="until=fuse" \
// RUN:   | FileCheck %s --check-prefix=FUSED --implicit-check-not='tensor<5x5xf32>'

// A weight that two products share is widened for each, by the kernel that reads it.
// CHECK-LABEL: func @class0
// CHECK: %[[W:.+]] = dist.read @weight0 : tensor<5x5xbf16>
// CHECK: arith.extf %[[W]]
// CHECK-NEXT: graph.matmul
// CHECK: arith.extf %[[W]]
// CHECK-NEXT: graph.matmul
// FUSED: plan.multiply
// FUSED: } by {
// FUSED-NEXT: plan.load {{.*}} : memref<25xbf16>
// FUSED-NEXT: arith.extf
!rows = tensor<7x5xbf16>
func.func @main(%x: !rows) -> !rows {
  %w = graph.weight "w" : tensor<5x5xbf16>
  %h = graph.matmul %x, %w : (!rows, tensor<5x5xbf16>) -> !rows
  %y = graph.matmul %h, %w : (!rows, tensor<5x5xbf16>) -> !rows
  return %y : !rows
}

// -----

// What is narrow again in the end is still prepared once.
// FUSED: plan.prepare -> tensor<3x5xbf16>
func.func @main(%x: tensor<7x3xbf16>) -> tensor<7x5xbf16> {
  %w = graph.weight "w" : tensor<3x5xbf16>
  %wide = arith.extf %w : tensor<3x5xbf16> to tensor<3x5xf32>
  %e = math.exp %wide : tensor<3x5xf32>
  %narrow = arith.truncf %e : tensor<3x5xf32> to tensor<3x5xbf16>
  %y = graph.matmul %x, %narrow : (tensor<7x3xbf16>, tensor<3x5xbf16>) -> tensor<7x5xbf16>
  return %y : tensor<7x5xbf16>
}
