// RUN: suffuse-opt %s --suffuse-pipeline="until=plan cuda" \
// RUN:   | FileCheck %s --check-prefixes=CHECK,SPLIT --implicit-check-not="plan.buffer prepared"
// RUN: suffuse-opt %s --suffuse-pipeline="until=plan cuda mesh=tp=1" \
// RUN:   | FileCheck %s --check-prefixes=CHECK,WHOLE --implicit-check-not="plan.buffer prepared"

// The second product sums over a split dimension. Only its partial result is f32: neither operand
// is widened, so no f32 copy of a weight is prepared. On one rank nothing is partial.
// CHECK: plan.call "matmul"{{.*}} : (memref<{{[0-9x]+}}bf16>, memref<{{[0-9x]+}}bf16>) -> memref<{{[0-9x]+}}bf16>
// CHECK: plan.call "matmul"{{.*}} : (memref<{{[0-9x]+}}bf16>, memref<{{[0-9x]+}}bf16>)
// SPLIT-SAME: -> memref<{{[0-9x]+}}f32>
// WHOLE-SAME: -> memref<{{[0-9x]+}}bf16>
dist.mesh @mesh = <["tp" = 4]>
func.func @main(%x: tensor<4096x3072xbf16>) -> tensor<4096x3072xbf16> {
  %a0 = graph.weight "up" : tensor<3072x12288xbf16>
  %a = dist.constrain %a0 : tensor<3072x12288xbf16> to #dist.layout<@mesh, [{}, {"tp"}]>
  %b0 = graph.weight "down" : tensor<12288x3072xbf16>
  %b = dist.constrain %b0 : tensor<12288x3072xbf16> to #dist.layout<@mesh, [{"tp"}, {}]>
  %h = graph.matmul %x, %a : (tensor<4096x3072xbf16>, tensor<3072x12288xbf16>) -> tensor<4096x12288xbf16>
  %g = math.tanh %h : tensor<4096x12288xbf16>
  %y = graph.matmul %g, %b : (tensor<4096x12288xbf16>, tensor<12288x3072xbf16>) -> tensor<4096x3072xbf16>
  return %y : tensor<4096x3072xbf16>
}
