// RUN: suffuse-opt %s --suffuse-pipeline="until=plan" -o %t
// RUN: suffuse-opt %t --graph-set-target="vector-bits=128" --emit-cpu | FileCheck %s -DLANES=4
// RUN: suffuse-opt %t --graph-set-target="vector-bits=256" --emit-cpu | FileCheck %s -DLANES=8
// RUN: suffuse-opt %t --suffuse-emit | FileCheck %s --check-prefix=LLVM

// The first sweep over a row of 29, a register at a time, and then its masked tail.
// CHECK-LABEL: module @host
// CHECK: func.func @kernel0
// CHECK: scf.for {{.*}} -> (vector<[[LANES]]xf32>)
// CHECK-NOT: memref.load
// CHECK: %[[X:.+]] = vector.load {{.*}} vector<[[LANES]]xf32>
// CHECK-NEXT: arith.mulf %[[X]], %[[X]] : vector<[[LANES]]xf32>
// CHECK: vector.maskedload
// CHECK: vector.store
// CHECK-NOT: {{memref.store|func.func}}

// The runtime passes a list of buffers and a range of tasks. Nothing calls libm.
// LLVM-LABEL: module @host
// LLVM: llvm.func @kernel0(%{{.+}}: !llvm.ptr, %{{.+}}: i64, %{{.+}}: i64)
// LLVM: llvm.func internal @kernel0.body({{.*}}llvm.noalias
// LLVM-NOT: {{llvm.call|llvm.intr.exp|unrealized_conversion_cast| = (arith|math|vector)[.]}}

!tokens = tensor<7x29xf32>
func.func @main(%x: !tokens, %branch: !tokens, %gate: tensor<29xf32>) -> (!tokens, !tokens) {
  %update = graph.norm rms 1 %branch eps 1.0e-6 : (!tokens) -> !tokens
  %gates = graph.broadcast %gate dims [1] : tensor<29xf32> -> !tokens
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
