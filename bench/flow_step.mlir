// Guidance, one flow SDE transition with fresh noise, and its log-probability,
// on four Wan 480p latents of 81 frames.

!video = tensor<4x16x21x60x104xf32>
!each = tensor<4xf32>
#split = #dist.layout<@mesh, [{}, {}, {}, {"h"}, {}]>

dist.mesh @mesh = <["h" = 1]>

func.func @main(%x: !video {dist.layout = #split}, %uncond: !video, %cond: !video,
                %sigma: !each, %after: !each) -> (!video, !each) {
  %one = arith.constant dense<1.0> : !each
  %two = arith.constant dense<2.0> : !each
  %level = arith.constant dense<0.7> : !each
  %root_of_two_pi = arith.constant dense<2.5066282746310002> : !each

  %dt = arith.subf %after, %sigma : !each
  %rest = arith.subf %one, %sigma : !each
  %odds = arith.divf %sigma, %rest : !each
  %root_of_odds = math.sqrt %odds : !each
  %g = arith.mulf %level, %root_of_odds : !each
  %g_squared = arith.mulf %g, %g : !each
  %twice_sigma = arith.mulf %two, %sigma : !each
  %pull = arith.divf %g_squared, %twice_sigma : !each
  %pull_dt = arith.mulf %pull, %dt : !each
  %of_x = arith.addf %one, %pull_dt : !each
  %pull_rest = arith.mulf %pull, %rest : !each
  %rate_of_v = arith.addf %one, %pull_rest : !each
  %of_v = arith.mulf %rate_of_v, %dt : !each
  %minus_dt = arith.negf %dt : !each
  %root_of_dt = math.sqrt %minus_dt : !each
  %std = arith.mulf %g, %root_of_dt : !each

  %guidance = arith.constant dense<4.5> : !video
  %gap = arith.subf %cond, %uncond : !video
  %push = arith.mulf %guidance, %gap : !video
  %v = arith.addf %uncond, %push : !video
  %kept = func.call @scale(%x, %of_x) : (!video, !each) -> !video
  %flow = func.call @scale(%v, %of_v) : (!video, !each) -> !video
  %mean = arith.addf %kept, %flow : !video
  %noise = sampler.noise normal : !video
  %kick = func.call @scale(%noise, %std) : (!video, !each) -> !video
  %moved = arith.addf %mean, %kick : !video

  %variance = arith.mulf %std, %std : !each
  %twice_variance = arith.mulf %two, %variance : !each
  %width = arith.mulf %std, %root_of_two_pi : !each
  %log_width = math.log %width : !each
  %twice_variances = graph.broadcast %twice_variance dims [0] : !each -> !video
  %log_widths = graph.broadcast %log_width dims [0] : !each -> !video
  %distance = arith.subf %moved, %mean : !video
  %square = arith.mulf %distance, %distance : !video
  %minus_square = arith.negf %square : !video
  %exponent = arith.divf %minus_square, %twice_variances : !video
  %density = arith.subf %exponent, %log_widths : !video
  %log_prob = graph.reduce mean %density dims [1, 2, 3, 4] : !video -> !each
  return %moved, %log_prob : !video, !each
}

func.func private @scale(%x: !video, %factor: !each) -> !video {
  %factors = graph.broadcast %factor dims [0] : !each -> !video
  %product = arith.mulf %x, %factors : !video
  return %product : !video
}
