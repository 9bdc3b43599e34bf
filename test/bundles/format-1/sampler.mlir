!field = tensor<2x2x7x4xf32>
#edm = #sampler.edm<sigma_max = 20>
dist.mesh @mesh = <["h" = 2]>

func.func @main(%offset: !field) -> (!field, tensor<2x2x2x7x4xf32>, !field) {
  %times = sampler.timesteps #edm steps 4
  %start = sampler.first_time %times : tensor<2xf32>
  %noise = sampler.init_latents #edm, %start : tensor<2xf32> -> !field
  %rows = dist.constrain %noise : !field to #dist.layout<@mesh, [{}, {}, {"h"}, {}]>
  %end, %kept = sampler.loop #edm, #sampler.heun<> over %times from %rows predicts x0
      time_eval [0, 2] : !field -> tensor<2x2x2x7x4xf32> {
  ^bb0(%x: !field, %t: tensor<2xf32>):
    %blur = graph.weight "blur" : tensor<2x1x3x3xf32>
    %mix = graph.weight "mix" : tensor<2x2x4x4xf32>
    %blurred = graph.conv %x, %blur pad [1, 1] [1, 1] : (!field, tensor<2x1x3x3xf32>) -> !field
    %mixed = graph.matmul %blurred, %mix : (!field, tensor<2x2x4x4xf32>) -> !field
    %bounded = math.tanh %mixed : !field
    %clean = arith.addf %bounded, %offset : !field
    sampler.yield %clean : !field
  }
  return %end, %kept, %offset : !field, tensor<2x2x2x7x4xf32>, !field
}
