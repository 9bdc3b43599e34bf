// RUN: suffuse-opt %s --split-input-file --suffuse-pipeline="until=fuse" \
// RUN:   | FileCheck %s --implicit-check-not=plan.kernel --implicit-check-not=plan.dispatch

// Gate, residual, RMS norm, layer norm and SiLU are one kernel.
// CHECK-LABEL: dist.mesh
// CHECK: plan.kernel @[[KERNEL:.+]] parallel [7] swept [37] rowwise
// CHECK-COUNT-2: plan.sweep (sum f32)
// CHECK: plan.sweep (sum f32, sum f32)
// CHECK: math.exp
// CHECK: plan.dispatch @[[KERNEL]]
!tokens = tensor<7x37xf32>
func.func @main(%x: !tokens, %branch: !tokens, %gate: tensor<37xf32>) -> (!tokens, !tokens) {
  %update = graph.norm rms 1 %branch eps 1.0e-6 : (!tokens) -> !tokens
  %gates = graph.broadcast %gate dims [1] : tensor<37xf32> -> !tokens
  %gated = arith.mulf %gates, %update : !tokens
  %residual = arith.addf %x, %gated : !tokens
  %normed = graph.norm layer 1 %residual eps 1.0e-6 : (!tokens) -> !tokens
  %one = arith.constant dense<1.0> : !tokens
  %negated = arith.negf %normed : !tokens
  %exp = math.exp %negated : !tokens
  %divisor = arith.addf %one, %exp : !tokens
  %silu = arith.divf %normed, %divisor : !tokens
  return %residual, %silu : !tokens, !tokens
}

// -----

// Equal kernels are there once.
// CHECK-LABEL: dist.mesh
// CHECK: plan.kernel @[[KERNEL:.+]] parallel [49]
// CHECK: plan.dispatch @[[KERNEL]]
// CHECK: graph.matmul
// CHECK: plan.dispatch @[[KERNEL]]
!square = tensor<1x7x7xf32>
func.func @main(%x: !square) -> !square {
  %a = math.tanh %x : !square
  %b = graph.matmul %a, %x : (!square, !square) -> !square
  %y = math.tanh %b : !square
  return %y : !square
}

// -----

// Views are index maps.
// CHECK-LABEL: dist.mesh
// CHECK: plan.kernel @{{.+}} parallel [3, 7]
// CHECK: plan.load {{.*}} [(d0, d1) -> (d0 * 2 + d1 * 6 + 1)]
// CHECK: plan.dispatch
func.func @main(%x: tensor<42xf32>) -> tensor<3x7xf32> {
  %rows = graph.reshape %x : tensor<42xf32> -> tensor<7x6xf32>
  %odd = graph.slice %rows start [0, 1] step [1, 2] : tensor<7x6xf32> -> tensor<7x3xf32>
  %y = graph.transpose %odd dims [1, 0] : tensor<7x3xf32> -> tensor<3x7xf32>
  return %y : tensor<3x7xf32>
}

// -----

// A dense stretch of memory needs no kernel.
// CHECK-LABEL: dist.mesh
// CHECK: plan.alias %{{.+}} at 10
func.func @main(%x: tensor<7x5xf32>) -> tensor<3x5xf32> {
  %y = graph.slice %x start [2, 0] step [1, 1] : tensor<7x5xf32> -> tensor<3x5xf32>
  return %y : tensor<3x5xf32>
}

// -----

// A narrowing cast still rounds.
// CHECK-LABEL: dist.mesh
// CHECK: plan.kernel
// CHECK: arith.truncf {{.*}} to bf16
// CHECK: plan.dispatch
func.func @main(%x: tensor<7xf32>) -> tensor<7xf32> {
  %narrow = arith.truncf %x : tensor<7xf32> to tensor<7xbf16>
  %y = arith.extf %narrow : tensor<7xbf16> to tensor<7xf32>
  return %y : tensor<7xf32>
}
