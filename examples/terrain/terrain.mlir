// A diffusion model of terrain on a field of 720 x 1440. Written by write_ir.py.

!time = tensor<1xf32>
!embedding = tensor<1x32xf32>
!field = tensor<1x1x720x1440xf32>
!fine = tensor<1x16x720x1440xf32>
!merged = tensor<1x32x720x1440xf32>
!coarse = tensor<1x32x360x720xf32>
!narrowed = tensor<1x16x360x720xf32>

#edm = #sampler.edm<sigma_min = 0.005, sigma_max = 40.0, rho = 7.0, sigma_data = 0.5>
#rows = #dist.layout<@mesh, [{}, {}, {"h"}, {}]>

dist.mesh @mesh = <["h" = 2]>

// Draws noise, split by rows, and turns it into terrain with Heun's method.
func.func @main() -> (!field {graph.name = "elevation"}) {
  %times = sampler.timesteps #edm steps 15
  %t0 = sampler.first_time %times : !time
  %drawn = sampler.init_latents #edm, %t0 : !time -> !field
  // The only word on layout: the compiler works out the rest from it.
  %latents = dist.constrain %drawn : !field to #rows
  %elevation = sampler.loop #edm, #sampler.heun<alpha = 1.0> over %times from %latents
      predicts x0 : !field {
  ^bb0(%x: !field, %t: !time):
    %clean = func.call @denoise(%x, %t) : (!field, !time) -> !field
    sampler.yield %clean : !field
  }
  return %elevation : !field
}

// Predicts the clean field: EDM's preconditioning around the network.
func.func private @denoise(%x: !field, %t: !time) -> !field {
  %sigma_data = arith.constant dense<0.5> : !time
  %data_variance = arith.mulf %sigma_data, %sigma_data : !time
  %noise_variance = arith.mulf %t, %t : !time
  %variance = arith.addf %data_variance, %noise_variance : !time
  %c_in = math.rsqrt %variance : !time
  %c_skip = arith.divf %data_variance, %variance : !time
  %sigmas = arith.mulf %t, %sigma_data : !time
  %c_out = arith.mulf %sigmas, %c_in : !time
  %quarter = arith.constant dense<0.25> : !time
  %log_t = math.log %t : !time
  %c_noise = arith.mulf %log_t, %quarter : !time

  %input = func.call @times(%x, %c_in) : (!field, !time) -> !field
  %output = func.call @network(%input, %c_noise) : (!field, !time) -> !field
  %kept = func.call @times(%x, %c_skip) : (!field, !time) -> !field
  %correction = func.call @times(%output, %c_out) : (!field, !time) -> !field
  %clean = arith.addf %kept, %correction : !field
  return %clean : !field
}

// A U-Net of two levels.
func.func private @network(%x: !field, %c_noise: !time) -> !field {
  %embedding = func.call @embed(%c_noise) : (!time) -> !embedding
  %skip_w = graph.weight "stem.weight" : tensor<16x1x3x3xf32>
  %skip_b = graph.weight "stem.bias" : tensor<16xf32>
  %skip = graph.conv %x, %skip_w bias %skip_b pad [1, 1] [1, 1]
      : (!field, tensor<16x1x3x3xf32>, tensor<16xf32>) -> !fine

  // At half resolution, residual blocks with dilations 1, 2, 4, 8, 1, 4, 2, 1.
  %coarse0 = func.call @down(%skip, %embedding) : (!fine, !embedding) -> !coarse
  %branch0 = func.call @middle.0(%coarse0, %embedding) : (!coarse, !embedding) -> !coarse
  %coarse1 = arith.addf %coarse0, %branch0 : !coarse
  %branch1 = func.call @middle.1(%coarse1, %embedding) : (!coarse, !embedding) -> !coarse
  %coarse2 = arith.addf %coarse1, %branch1 : !coarse
  %branch2 = func.call @middle.2(%coarse2, %embedding) : (!coarse, !embedding) -> !coarse
  %coarse3 = arith.addf %coarse2, %branch2 : !coarse
  %branch3 = func.call @middle.3(%coarse3, %embedding) : (!coarse, !embedding) -> !coarse
  %coarse4 = arith.addf %coarse3, %branch3 : !coarse
  %branch4 = func.call @middle.4(%coarse4, %embedding) : (!coarse, !embedding) -> !coarse
  %coarse5 = arith.addf %coarse4, %branch4 : !coarse
  %branch5 = func.call @middle.5(%coarse5, %embedding) : (!coarse, !embedding) -> !coarse
  %coarse6 = arith.addf %coarse5, %branch5 : !coarse
  %branch6 = func.call @middle.6(%coarse6, %embedding) : (!coarse, !embedding) -> !coarse
  %coarse7 = arith.addf %coarse6, %branch6 : !coarse
  %branch7 = func.call @middle.7(%coarse7, %embedding) : (!coarse, !embedding) -> !coarse
  %coarse8 = arith.addf %coarse7, %branch7 : !coarse

  // Back to full resolution, beside the skip connection.
  %narrowed_w = graph.weight "narrow.weight" : tensor<16x32x1x1xf32>
  %narrowed_b = graph.weight "narrow.bias" : tensor<16xf32>
  %narrowed = graph.conv %coarse8, %narrowed_w bias %narrowed_b
      : (!coarse, tensor<16x32x1x1xf32>, tensor<16xf32>) -> !narrowed
  %enlarged = graph.resize nearest %narrowed : !narrowed -> !fine
  %merged = graph.concat %enlarged, %skip dim 1 : (!fine, !fine) -> !merged
  %features = func.call @up(%merged, %embedding) : (!merged, !embedding) -> !fine
  %output = func.call @head(%features, %embedding) : (!fine, !embedding) -> !field
  return %output : !field
}

// Turns the noise level into the features that modulate every block.
func.func private @embed(%c_noise: !time) -> !embedding {
  %level = graph.reshape %c_noise : !time -> tensor<1x1xf32>
  %phases_w = graph.weight "phase.weight" : tensor<32x1xf32>
  %phases_b = graph.weight "phase.bias" : tensor<32xf32>
  %phases = func.call @linear_1_to_32(%level, %phases_w, %phases_b)
      : (tensor<1x1xf32>, tensor<32x1xf32>, tensor<32xf32>) -> tensor<1x32xf32>
  %waves = math.cos %phases : !embedding
  %mixed_w = graph.weight "embed.weight" : tensor<32x32xf32>
  %mixed_b = graph.weight "embed.bias" : tensor<32xf32>
  %mixed = func.call @linear_32_to_32(%waves, %mixed_w, %mixed_b)
      : (tensor<1x32xf32>, tensor<32x32xf32>, tensor<32xf32>) -> tensor<1x32xf32>
  %one = arith.constant dense<1.0> : !embedding
  %negated = arith.negf %mixed : !embedding
  %exp = math.exp %negated : !embedding
  %divisor = arith.addf %one, %exp : !embedding
  %silu = arith.divf %mixed, %divisor : !embedding
  return %silu : !embedding
}

// The blocks: each activates its input, as the noise level asks, and convolves it.

func.func private @down(%x: !fine, %embedding: !embedding) -> !coarse {
  %scale_w = graph.weight "down.scale.weight" : tensor<16x32xf32>
  %scale_b = graph.weight "down.scale.bias" : tensor<16xf32>
  %scale = func.call @linear_32_to_16(%embedding, %scale_w, %scale_b)
      : (tensor<1x32xf32>, tensor<16x32xf32>, tensor<16xf32>) -> tensor<1x16xf32>
  %shift_w = graph.weight "down.shift.weight" : tensor<16x32xf32>
  %shift_b = graph.weight "down.shift.bias" : tensor<16xf32>
  %shift = func.call @linear_32_to_16(%embedding, %shift_w, %shift_b)
      : (tensor<1x32xf32>, tensor<16x32xf32>, tensor<16xf32>) -> tensor<1x16xf32>
  %active = func.call @activate_fine(%x, %scale, %shift)
      : (!fine, tensor<1x16xf32>, tensor<1x16xf32>) -> !fine
  %conv_w = graph.weight "down.conv.weight" : tensor<32x16x3x3xf32>
  %conv_b = graph.weight "down.conv.bias" : tensor<32xf32>
  %conv = graph.conv %active, %conv_w bias %conv_b stride [2, 2] pad [1, 1] [1, 1]
      : (!fine, tensor<32x16x3x3xf32>, tensor<32xf32>) -> !coarse
  return %conv : !coarse
}

func.func private @middle.0(%x: !coarse, %embedding: !embedding) -> !coarse {
  %scale_w = graph.weight "middle.0.scale.weight" : tensor<32x32xf32>
  %scale_b = graph.weight "middle.0.scale.bias" : tensor<32xf32>
  %scale = func.call @linear_32_to_32(%embedding, %scale_w, %scale_b)
      : (tensor<1x32xf32>, tensor<32x32xf32>, tensor<32xf32>) -> tensor<1x32xf32>
  %shift_w = graph.weight "middle.0.shift.weight" : tensor<32x32xf32>
  %shift_b = graph.weight "middle.0.shift.bias" : tensor<32xf32>
  %shift = func.call @linear_32_to_32(%embedding, %shift_w, %shift_b)
      : (tensor<1x32xf32>, tensor<32x32xf32>, tensor<32xf32>) -> tensor<1x32xf32>
  %active = func.call @activate_coarse(%x, %scale, %shift)
      : (!coarse, tensor<1x32xf32>, tensor<1x32xf32>) -> !coarse
  %conv_w = graph.weight "middle.0.conv.weight" : tensor<32x32x3x3xf32>
  %conv_b = graph.weight "middle.0.conv.bias" : tensor<32xf32>
  %conv = graph.conv %active, %conv_w bias %conv_b pad [1, 1] [1, 1]
      : (!coarse, tensor<32x32x3x3xf32>, tensor<32xf32>) -> !coarse
  return %conv : !coarse
}

func.func private @middle.1(%x: !coarse, %embedding: !embedding) -> !coarse {
  %scale_w = graph.weight "middle.1.scale.weight" : tensor<32x32xf32>
  %scale_b = graph.weight "middle.1.scale.bias" : tensor<32xf32>
  %scale = func.call @linear_32_to_32(%embedding, %scale_w, %scale_b)
      : (tensor<1x32xf32>, tensor<32x32xf32>, tensor<32xf32>) -> tensor<1x32xf32>
  %shift_w = graph.weight "middle.1.shift.weight" : tensor<32x32xf32>
  %shift_b = graph.weight "middle.1.shift.bias" : tensor<32xf32>
  %shift = func.call @linear_32_to_32(%embedding, %shift_w, %shift_b)
      : (tensor<1x32xf32>, tensor<32x32xf32>, tensor<32xf32>) -> tensor<1x32xf32>
  %active = func.call @activate_coarse(%x, %scale, %shift)
      : (!coarse, tensor<1x32xf32>, tensor<1x32xf32>) -> !coarse
  %conv_w = graph.weight "middle.1.conv.weight" : tensor<32x32x3x3xf32>
  %conv_b = graph.weight "middle.1.conv.bias" : tensor<32xf32>
  %conv = graph.conv %active, %conv_w bias %conv_b dilation [2, 2] pad [2, 2] [2, 2]
      : (!coarse, tensor<32x32x3x3xf32>, tensor<32xf32>) -> !coarse
  return %conv : !coarse
}

func.func private @middle.2(%x: !coarse, %embedding: !embedding) -> !coarse {
  %scale_w = graph.weight "middle.2.scale.weight" : tensor<32x32xf32>
  %scale_b = graph.weight "middle.2.scale.bias" : tensor<32xf32>
  %scale = func.call @linear_32_to_32(%embedding, %scale_w, %scale_b)
      : (tensor<1x32xf32>, tensor<32x32xf32>, tensor<32xf32>) -> tensor<1x32xf32>
  %shift_w = graph.weight "middle.2.shift.weight" : tensor<32x32xf32>
  %shift_b = graph.weight "middle.2.shift.bias" : tensor<32xf32>
  %shift = func.call @linear_32_to_32(%embedding, %shift_w, %shift_b)
      : (tensor<1x32xf32>, tensor<32x32xf32>, tensor<32xf32>) -> tensor<1x32xf32>
  %active = func.call @activate_coarse(%x, %scale, %shift)
      : (!coarse, tensor<1x32xf32>, tensor<1x32xf32>) -> !coarse
  %conv_w = graph.weight "middle.2.conv.weight" : tensor<32x32x3x3xf32>
  %conv_b = graph.weight "middle.2.conv.bias" : tensor<32xf32>
  %conv = graph.conv %active, %conv_w bias %conv_b dilation [4, 4] pad [4, 4] [4, 4]
      : (!coarse, tensor<32x32x3x3xf32>, tensor<32xf32>) -> !coarse
  return %conv : !coarse
}

func.func private @middle.3(%x: !coarse, %embedding: !embedding) -> !coarse {
  %scale_w = graph.weight "middle.3.scale.weight" : tensor<32x32xf32>
  %scale_b = graph.weight "middle.3.scale.bias" : tensor<32xf32>
  %scale = func.call @linear_32_to_32(%embedding, %scale_w, %scale_b)
      : (tensor<1x32xf32>, tensor<32x32xf32>, tensor<32xf32>) -> tensor<1x32xf32>
  %shift_w = graph.weight "middle.3.shift.weight" : tensor<32x32xf32>
  %shift_b = graph.weight "middle.3.shift.bias" : tensor<32xf32>
  %shift = func.call @linear_32_to_32(%embedding, %shift_w, %shift_b)
      : (tensor<1x32xf32>, tensor<32x32xf32>, tensor<32xf32>) -> tensor<1x32xf32>
  %active = func.call @activate_coarse(%x, %scale, %shift)
      : (!coarse, tensor<1x32xf32>, tensor<1x32xf32>) -> !coarse
  %conv_w = graph.weight "middle.3.conv.weight" : tensor<32x32x3x3xf32>
  %conv_b = graph.weight "middle.3.conv.bias" : tensor<32xf32>
  %conv = graph.conv %active, %conv_w bias %conv_b dilation [8, 8] pad [8, 8] [8, 8]
      : (!coarse, tensor<32x32x3x3xf32>, tensor<32xf32>) -> !coarse
  return %conv : !coarse
}

func.func private @middle.4(%x: !coarse, %embedding: !embedding) -> !coarse {
  %scale_w = graph.weight "middle.4.scale.weight" : tensor<32x32xf32>
  %scale_b = graph.weight "middle.4.scale.bias" : tensor<32xf32>
  %scale = func.call @linear_32_to_32(%embedding, %scale_w, %scale_b)
      : (tensor<1x32xf32>, tensor<32x32xf32>, tensor<32xf32>) -> tensor<1x32xf32>
  %shift_w = graph.weight "middle.4.shift.weight" : tensor<32x32xf32>
  %shift_b = graph.weight "middle.4.shift.bias" : tensor<32xf32>
  %shift = func.call @linear_32_to_32(%embedding, %shift_w, %shift_b)
      : (tensor<1x32xf32>, tensor<32x32xf32>, tensor<32xf32>) -> tensor<1x32xf32>
  %active = func.call @activate_coarse(%x, %scale, %shift)
      : (!coarse, tensor<1x32xf32>, tensor<1x32xf32>) -> !coarse
  %conv_w = graph.weight "middle.4.conv.weight" : tensor<32x32x3x3xf32>
  %conv_b = graph.weight "middle.4.conv.bias" : tensor<32xf32>
  %conv = graph.conv %active, %conv_w bias %conv_b pad [1, 1] [1, 1]
      : (!coarse, tensor<32x32x3x3xf32>, tensor<32xf32>) -> !coarse
  return %conv : !coarse
}

func.func private @middle.5(%x: !coarse, %embedding: !embedding) -> !coarse {
  %scale_w = graph.weight "middle.5.scale.weight" : tensor<32x32xf32>
  %scale_b = graph.weight "middle.5.scale.bias" : tensor<32xf32>
  %scale = func.call @linear_32_to_32(%embedding, %scale_w, %scale_b)
      : (tensor<1x32xf32>, tensor<32x32xf32>, tensor<32xf32>) -> tensor<1x32xf32>
  %shift_w = graph.weight "middle.5.shift.weight" : tensor<32x32xf32>
  %shift_b = graph.weight "middle.5.shift.bias" : tensor<32xf32>
  %shift = func.call @linear_32_to_32(%embedding, %shift_w, %shift_b)
      : (tensor<1x32xf32>, tensor<32x32xf32>, tensor<32xf32>) -> tensor<1x32xf32>
  %active = func.call @activate_coarse(%x, %scale, %shift)
      : (!coarse, tensor<1x32xf32>, tensor<1x32xf32>) -> !coarse
  %conv_w = graph.weight "middle.5.conv.weight" : tensor<32x32x3x3xf32>
  %conv_b = graph.weight "middle.5.conv.bias" : tensor<32xf32>
  %conv = graph.conv %active, %conv_w bias %conv_b dilation [4, 4] pad [4, 4] [4, 4]
      : (!coarse, tensor<32x32x3x3xf32>, tensor<32xf32>) -> !coarse
  return %conv : !coarse
}

func.func private @middle.6(%x: !coarse, %embedding: !embedding) -> !coarse {
  %scale_w = graph.weight "middle.6.scale.weight" : tensor<32x32xf32>
  %scale_b = graph.weight "middle.6.scale.bias" : tensor<32xf32>
  %scale = func.call @linear_32_to_32(%embedding, %scale_w, %scale_b)
      : (tensor<1x32xf32>, tensor<32x32xf32>, tensor<32xf32>) -> tensor<1x32xf32>
  %shift_w = graph.weight "middle.6.shift.weight" : tensor<32x32xf32>
  %shift_b = graph.weight "middle.6.shift.bias" : tensor<32xf32>
  %shift = func.call @linear_32_to_32(%embedding, %shift_w, %shift_b)
      : (tensor<1x32xf32>, tensor<32x32xf32>, tensor<32xf32>) -> tensor<1x32xf32>
  %active = func.call @activate_coarse(%x, %scale, %shift)
      : (!coarse, tensor<1x32xf32>, tensor<1x32xf32>) -> !coarse
  %conv_w = graph.weight "middle.6.conv.weight" : tensor<32x32x3x3xf32>
  %conv_b = graph.weight "middle.6.conv.bias" : tensor<32xf32>
  %conv = graph.conv %active, %conv_w bias %conv_b dilation [2, 2] pad [2, 2] [2, 2]
      : (!coarse, tensor<32x32x3x3xf32>, tensor<32xf32>) -> !coarse
  return %conv : !coarse
}

func.func private @middle.7(%x: !coarse, %embedding: !embedding) -> !coarse {
  %scale_w = graph.weight "middle.7.scale.weight" : tensor<32x32xf32>
  %scale_b = graph.weight "middle.7.scale.bias" : tensor<32xf32>
  %scale = func.call @linear_32_to_32(%embedding, %scale_w, %scale_b)
      : (tensor<1x32xf32>, tensor<32x32xf32>, tensor<32xf32>) -> tensor<1x32xf32>
  %shift_w = graph.weight "middle.7.shift.weight" : tensor<32x32xf32>
  %shift_b = graph.weight "middle.7.shift.bias" : tensor<32xf32>
  %shift = func.call @linear_32_to_32(%embedding, %shift_w, %shift_b)
      : (tensor<1x32xf32>, tensor<32x32xf32>, tensor<32xf32>) -> tensor<1x32xf32>
  %active = func.call @activate_coarse(%x, %scale, %shift)
      : (!coarse, tensor<1x32xf32>, tensor<1x32xf32>) -> !coarse
  %conv_w = graph.weight "middle.7.conv.weight" : tensor<32x32x3x3xf32>
  %conv_b = graph.weight "middle.7.conv.bias" : tensor<32xf32>
  %conv = graph.conv %active, %conv_w bias %conv_b pad [1, 1] [1, 1]
      : (!coarse, tensor<32x32x3x3xf32>, tensor<32xf32>) -> !coarse
  return %conv : !coarse
}

func.func private @up(%x: !merged, %embedding: !embedding) -> !fine {
  %scale_w = graph.weight "up.scale.weight" : tensor<32x32xf32>
  %scale_b = graph.weight "up.scale.bias" : tensor<32xf32>
  %scale = func.call @linear_32_to_32(%embedding, %scale_w, %scale_b)
      : (tensor<1x32xf32>, tensor<32x32xf32>, tensor<32xf32>) -> tensor<1x32xf32>
  %shift_w = graph.weight "up.shift.weight" : tensor<32x32xf32>
  %shift_b = graph.weight "up.shift.bias" : tensor<32xf32>
  %shift = func.call @linear_32_to_32(%embedding, %shift_w, %shift_b)
      : (tensor<1x32xf32>, tensor<32x32xf32>, tensor<32xf32>) -> tensor<1x32xf32>
  %active = func.call @activate_merged(%x, %scale, %shift)
      : (!merged, tensor<1x32xf32>, tensor<1x32xf32>) -> !merged
  %conv_w = graph.weight "up.conv.weight" : tensor<16x32x3x3xf32>
  %conv_b = graph.weight "up.conv.bias" : tensor<16xf32>
  %conv = graph.conv %active, %conv_w bias %conv_b pad [1, 1] [1, 1]
      : (!merged, tensor<16x32x3x3xf32>, tensor<16xf32>) -> !fine
  return %conv : !fine
}

func.func private @head(%x: !fine, %embedding: !embedding) -> !field {
  %scale_w = graph.weight "head.scale.weight" : tensor<16x32xf32>
  %scale_b = graph.weight "head.scale.bias" : tensor<16xf32>
  %scale = func.call @linear_32_to_16(%embedding, %scale_w, %scale_b)
      : (tensor<1x32xf32>, tensor<16x32xf32>, tensor<16xf32>) -> tensor<1x16xf32>
  %shift_w = graph.weight "head.shift.weight" : tensor<16x32xf32>
  %shift_b = graph.weight "head.shift.bias" : tensor<16xf32>
  %shift = func.call @linear_32_to_16(%embedding, %shift_w, %shift_b)
      : (tensor<1x32xf32>, tensor<16x32xf32>, tensor<16xf32>) -> tensor<1x16xf32>
  %active = func.call @activate_fine(%x, %scale, %shift)
      : (!fine, tensor<1x16xf32>, tensor<1x16xf32>) -> !fine
  %conv_w = graph.weight "head.conv.weight" : tensor<1x16x3x3xf32>
  %conv_b = graph.weight "head.conv.bias" : tensor<1xf32>
  %conv = graph.conv %active, %conv_w bias %conv_b pad [1, 1] [1, 1]
      : (!fine, tensor<1x16x3x3xf32>, tensor<1xf32>) -> !field
  return %conv : !field
}

// Group norm, a scale and a shift for each channel, and SiLU.
func.func private @activate_fine(%x: !fine, %scale: tensor<1x16xf32>, %shift: tensor<1x16xf32>)
    -> !fine {
  %normed = graph.norm group 4 %x eps 1.0e-05 : (!fine) -> !fine
  %scales = graph.broadcast %scale dims [0, 1] : tensor<1x16xf32> -> !fine
  %shifts = graph.broadcast %shift dims [0, 1] : tensor<1x16xf32> -> !fine
  %scaled = arith.mulf %normed, %scales : !fine
  %modulated = arith.addf %scaled, %shifts : !fine
  %one = arith.constant dense<1.0> : !fine
  %negated = arith.negf %modulated : !fine
  %exp = math.exp %negated : !fine
  %divisor = arith.addf %one, %exp : !fine
  %silu = arith.divf %modulated, %divisor : !fine
  return %silu : !fine
}

// Group norm, a scale and a shift for each channel, and SiLU.
func.func private @activate_coarse(%x: !coarse, %scale: tensor<1x32xf32>, %shift: tensor<1x32xf32>)
    -> !coarse {
  %normed = graph.norm group 4 %x eps 1.0e-05 : (!coarse) -> !coarse
  %scales = graph.broadcast %scale dims [0, 1] : tensor<1x32xf32> -> !coarse
  %shifts = graph.broadcast %shift dims [0, 1] : tensor<1x32xf32> -> !coarse
  %scaled = arith.mulf %normed, %scales : !coarse
  %modulated = arith.addf %scaled, %shifts : !coarse
  %one = arith.constant dense<1.0> : !coarse
  %negated = arith.negf %modulated : !coarse
  %exp = math.exp %negated : !coarse
  %divisor = arith.addf %one, %exp : !coarse
  %silu = arith.divf %modulated, %divisor : !coarse
  return %silu : !coarse
}

// Group norm, a scale and a shift for each channel, and SiLU.
func.func private @activate_merged(%x: !merged, %scale: tensor<1x32xf32>, %shift: tensor<1x32xf32>)
    -> !merged {
  %normed = graph.norm group 4 %x eps 1.0e-05 : (!merged) -> !merged
  %scales = graph.broadcast %scale dims [0, 1] : tensor<1x32xf32> -> !merged
  %shifts = graph.broadcast %shift dims [0, 1] : tensor<1x32xf32> -> !merged
  %scaled = arith.mulf %normed, %scales : !merged
  %modulated = arith.addf %scaled, %shifts : !merged
  %one = arith.constant dense<1.0> : !merged
  %negated = arith.negf %modulated : !merged
  %exp = math.exp %negated : !merged
  %divisor = arith.addf %one, %exp : !merged
  %silu = arith.divf %modulated, %divisor : !merged
  return %silu : !merged
}

func.func private @linear_1_to_32(%x: tensor<1x1xf32>, %weight: tensor<32x1xf32>,
    %bias: tensor<32xf32>) -> tensor<1x32xf32> {
  %transposed = graph.transpose %weight dims [1, 0] : tensor<32x1xf32> -> tensor<1x32xf32>
  %product = graph.matmul %x, %transposed : (tensor<1x1xf32>, tensor<1x32xf32>) -> tensor<1x32xf32>
  %offset = graph.broadcast %bias dims [1] : tensor<32xf32> -> tensor<1x32xf32>
  %y = arith.addf %product, %offset : tensor<1x32xf32>
  return %y : tensor<1x32xf32>
}

func.func private @linear_32_to_16(%x: tensor<1x32xf32>, %weight: tensor<16x32xf32>,
    %bias: tensor<16xf32>) -> tensor<1x16xf32> {
  %transposed = graph.transpose %weight dims [1, 0] : tensor<16x32xf32> -> tensor<32x16xf32>
  %product = graph.matmul %x, %transposed : (tensor<1x32xf32>, tensor<32x16xf32>) -> tensor<1x16xf32>
  %offset = graph.broadcast %bias dims [1] : tensor<16xf32> -> tensor<1x16xf32>
  %y = arith.addf %product, %offset : tensor<1x16xf32>
  return %y : tensor<1x16xf32>
}

func.func private @linear_32_to_32(%x: tensor<1x32xf32>, %weight: tensor<32x32xf32>,
    %bias: tensor<32xf32>) -> tensor<1x32xf32> {
  %transposed = graph.transpose %weight dims [1, 0] : tensor<32x32xf32> -> tensor<32x32xf32>
  %product = graph.matmul %x, %transposed : (tensor<1x32xf32>, tensor<32x32xf32>) -> tensor<1x32xf32>
  %offset = graph.broadcast %bias dims [1] : tensor<32xf32> -> tensor<1x32xf32>
  %y = arith.addf %product, %offset : tensor<1x32xf32>
  return %y : tensor<1x32xf32>
}

func.func private @times(%x: !field, %factor: !time) -> !field {
  %factors = graph.broadcast %factor dims [0] : !time -> !field
  %product = arith.mulf %x, %factors : !field
  return %product : !field
}
