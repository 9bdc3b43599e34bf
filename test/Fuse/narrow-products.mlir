// RUN: suffuse-opt %s --split-input-file --graph-set-target="vector-bits=512 dots" \
// RUN:   --suffuse-pipeline="until=fuse" | FileCheck %s --check-prefixes=CHECK,DOTS
// RUN: suffuse-opt %s --split-input-file --suffuse-pipeline="until=fuse vector-bits=256" \
// RUN:   | FileCheck %s --check-prefixes=CHECK,PLAIN

// CHECK-LABEL: dist.weight {{.*}} "halves"
// DOTS: plan.multiply {{.*}} factor_type = bf16
// PLAIN-NOT: factor_type
func.func @main(%x: tensor<7x90xbf16>) -> tensor<7x5xbf16> {
  %w = graph.weight "halves" : tensor<90x5xbf16>
  %y = graph.matmul %x, %w : (tensor<7x90xbf16>, tensor<90x5xbf16>) -> tensor<7x5xbf16>
  return %y : tensor<7x5xbf16>
}

// -----

// Any processor multiplies bytes in pairs.
// CHECK-LABEL: dist.weight {{.*}} "left"
// CHECK: plan.multiply {{.*}} factor_type = i8
// CHECK-NOT: arith.sitofp
func.func @main() -> tensor<7x5xf32> {
  %x = graph.weight "left" : tensor<7x92xi8>
  %w = graph.weight "right" : tensor<92x5xi8>
  %a = arith.sitofp %x : tensor<7x92xi8> to tensor<7x92xbf16>
  %b = arith.sitofp %w : tensor<92x5xi8> to tensor<92x5xbf16>
  %y = graph.matmul %a, %b : (tensor<7x92xbf16>, tensor<92x5xbf16>) -> tensor<7x5xf32>
  return %y : tensor<7x5xf32>
}

// -----

// The last word would be half empty.
// CHECK-LABEL: dist.weight {{.*}} "odd"
// CHECK-NOT: factor_type
func.func @main(%x: tensor<7x91xbf16>) -> tensor<7x5xbf16> {
  %w = graph.weight "odd" : tensor<91x5xbf16>
  %y = graph.matmul %x, %w : (tensor<7x91xbf16>, tensor<91x5xbf16>) -> tensor<7x5xbf16>
  return %y : tensor<7x5xbf16>
}
