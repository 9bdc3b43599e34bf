// RUN: suffuse-opt %s --split-input-file --suffuse-pipeline="until=plan cuda" \
// RUN:   | FileCheck %s --implicit-check-not=plan.launch --implicit-check-not=plan.copy

// Two products write their columns through a leading dimension.
// CHECK-LABEL: dist.input {{.*}} "products"
// CHECK: plan.call "matmul"{{.*}} -> memref<1x4x8xbf16, strided<[{{[0-9]+}}, 24, 1]>>
// CHECK: plan.call "matmul"{{.*}} -> memref<1x4x16xbf16, strided<[{{[0-9]+}}, 24, 1]>>
func.func @main(%x: tensor<4x8xbf16> {graph.name = "products"}, %a: tensor<8x8xbf16>,
                %b: tensor<8x16xbf16>) -> tensor<4x24xbf16> {
  %left = graph.matmul %x, %a : (tensor<4x8xbf16>, tensor<8x8xbf16>) -> tensor<4x8xbf16>
  %right = graph.matmul %x, %b : (tensor<4x8xbf16>, tensor<8x16xbf16>) -> tensor<4x16xbf16>
  %y = graph.concat %left, %right dim 1 : (tensor<4x8xbf16>, tensor<4x16xbf16>) -> tensor<4x24xbf16>
  return %y : tensor<4x24xbf16>
}

// -----

// Each part's norm, and the work behind the join, are one kernel that needs no other memory.
// CHECK-LABEL: dist.input {{.*}} "norms"
// CHECK-NOT: plan.buffer arena
// CHECK: plan.launch
// CHECK-NOT: plan.buffer arena
// CHECK: plan.launch
func.func @main(%text: tensor<3x64xbf16> {graph.name = "norms"}, %image: tensor<5x64xbf16>,
                %table: tensor<8x64xbf16>) -> tensor<8x64xbf16> {
  %a = graph.norm rms 1 %text eps 1.0e-6 : (tensor<3x64xbf16>) -> tensor<3x64xbf16>
  %b = graph.norm rms 1 %image eps 1.0e-6 : (tensor<5x64xbf16>) -> tensor<5x64xbf16>
  %joined = graph.concat %a, %b dim 0 : (tensor<3x64xbf16>, tensor<5x64xbf16>) -> tensor<8x64xbf16>
  %y = arith.mulf %joined, %table : tensor<8x64xbf16>
  return %y : tensor<8x64xbf16>
}

// -----

// Elementwise parts share one kernel, which is less than one for each.
// CHECK-LABEL: dist.input {{.*}} "elementwise"
// CHECK: plan.launch
func.func @main(%x: tensor<4x8xf32> {graph.name = "elementwise"}) -> tensor<4x16xf32> {
  %cos = math.cos %x : tensor<4x8xf32>
  %sin = math.sin %x : tensor<4x8xf32>
  %y = graph.concat %cos, %sin dim 1 : (tensor<4x8xf32>, tensor<4x8xf32>) -> tensor<4x16xf32>
  return %y : tensor<4x16xf32>
}
