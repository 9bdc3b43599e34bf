// RUN: suffuse-opt %s --split-input-file --graph-quantize="format=int8" | FileCheck %s
// RUN: suffuse-opt %s --split-input-file --graph-quantize="format=fp8 products=fp8" --canonicalize \
// RUN:   | FileCheck %s --check-prefix=FP8
// RUN: suffuse-opt %s --split-input-file --graph-quantize="format=int8 weights=filter" \
// RUN:   | FileCheck %s --check-prefix=ONLY --implicit-check-not=graph.weight{{.*}}xi8
// RUN: not suffuse-opt %s --split-input-file --graph-quantize="format=nf4" 2>&1 | FileCheck %s --check-prefix=FORMAT
// RUN: not suffuse-opt %s --split-input-file --graph-set-target="target=cuda:sm_80" \
// RUN:   --graph-quantize="format=fp8 products=fp8" 2>&1 | FileCheck %s --check-prefix=OLD

// FORMAT: cannot quantize to 'nf4': expected int8, fp8 or fp8_e5m2
// OLD: products in fp8 need sm_89 or later, but the target is cuda:sm_80

// A linear layer's outputs are its weight's rows.
// CHECK-LABEL: func @linear
// CHECK: %[[BITS:.+]] = graph.weight "w" : tensor<70x90xi8>
// CHECK: graph.weight "w.scale" : tensor<70x1xf32>
// CHECK: arith.sitofp %[[BITS]]
// CHECK: arith.mulf
// CHECK: arith.truncf {{.*}} to tensor<70x90xbf16>
// FP8-LABEL: func @linear
// FP8: graph.reduce max {{.*}} -> tensor<7xf32>
// FP8: graph.matmul {{.*}} (tensor<7x90xf8E4M3FN>, tensor<90x70xf8E4M3FN>) -> tensor<7x70xbf16>
func.func @linear(%x: tensor<7x90xbf16>) -> tensor<7x70xbf16> {
  %w = graph.weight "w" : tensor<70x90xbf16>
  %t = graph.transpose %w dims [1, 0] : tensor<70x90xbf16> -> tensor<90x70xbf16>
  %y = graph.matmul %x, %t : (tensor<7x90xbf16>, tensor<90x70xbf16>) -> tensor<7x70xbf16>
  return %y : tensor<7x70xbf16>
}

// -----

// CHECK-LABEL: func @convolution
// CHECK: graph.weight "filter.scale" : tensor<65x1x1x1xf32>
// ONLY: graph.weight "filter" : tensor<65x8x3x3xi8>
func.func @convolution(%x: tensor<1x8x5x5xf32>) -> tensor<1x65x3x3xf32> {
  %w = graph.weight "filter" : tensor<65x8x3x3xf32>
  %y = graph.conv %x, %w : (tensor<1x8x5x5xf32>, tensor<65x8x3x3xf32>) -> tensor<1x65x3x3xf32>
  return %y : tensor<1x65x3x3xf32>
}

// -----

// The pinned layout is that of the 8 bits. This weight has its outputs in its columns.
// CHECK-LABEL: func @pinned
// CHECK: graph.weight "w.scale" : tensor<1x70xf32>
// CHECK: dist.constrain {{.*}} : tensor<90x70xi8>
dist.mesh @mesh = <["tp" = 3]>
func.func @pinned(%x: tensor<7x90xf32>) -> tensor<7x70xf32> {
  %w = graph.weight "w" : tensor<90x70xf32>
  %p = dist.constrain %w : tensor<90x70xf32> to #dist.layout<@mesh, [{}, {"tp"}]>
  %y = graph.matmul %x, %p : (tensor<7x90xf32>, tensor<90x70xf32>) -> tensor<7x70xf32>
  return %y : tensor<7x70xf32>
}

// -----

// CHECK-LABEL: func @an_adapter_and_a_table_stay
// CHECK-NOT: i8
func.func @an_adapter_and_a_table_stay(%tokens: tensor<7xi64>) -> (tensor<7x64xf32>, tensor<7x90xf32>) {
  %table = graph.weight "table" : tensor<90x90xf32>
  %down = graph.weight "down" : tensor<90x64xf32>
  %x = graph.gather %table, %tokens dim 0 : (tensor<90x90xf32>, tensor<7xi64>) -> tensor<7x90xf32>
  %y = graph.matmul %x, %down : (tensor<7x90xf32>, tensor<90x64xf32>) -> tensor<7x64xf32>
  %z = graph.matmul %x, %table : (tensor<7x90xf32>, tensor<90x90xf32>) -> tensor<7x90xf32>
  return %y, %z : tensor<7x64xf32>, tensor<7x90xf32>
}
