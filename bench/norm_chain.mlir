// What lies between a video DiT's matrix products: gate, residual, norm, modulation.

!tokens = tensor<1x8190x1536xf32>
!row = tensor<1x1x1536xf32>
#split = #dist.layout<@mesh, [{}, {"h"}, {}]>

dist.mesh @mesh = <["h" = 1]>

func.func @main(%x: !tokens {dist.layout = #split}, %branch: !tokens {dist.layout = #split},
                %gate: !row, %scale: !row, %shift: !row) -> (!tokens, !tokens) {
  %gain = graph.weight "gain" : tensor<1536xf32>
  %update = graph.norm rms 1 %branch weight %gain eps 1.0e-6 : (!tokens, tensor<1536xf32>) -> !tokens
  %gates = graph.broadcast %gate dims [0, 1, 2] : !row -> !tokens
  %gated = arith.mulf %gates, %update : !tokens
  %residual = arith.addf %x, %gated : !tokens

  %one = arith.constant dense<1.0> : !tokens
  %normed = graph.norm layer 1 %residual eps 1.0e-6 : (!tokens) -> !tokens
  %scales = graph.broadcast %scale dims [0, 1, 2] : !row -> !tokens
  %shifts = graph.broadcast %shift dims [0, 1, 2] : !row -> !tokens
  %factors = arith.addf %one, %scales : !tokens
  %scaled = arith.mulf %normed, %factors : !tokens
  %modulated = arith.addf %scaled, %shifts : !tokens

  %negated = arith.negf %modulated : !tokens
  %exp = math.exp %negated : !tokens
  %divisor = arith.addf %one, %exp : !tokens
  %silu = arith.divf %modulated, %divisor : !tokens
  return %residual, %silu : !tokens, !tokens
}
