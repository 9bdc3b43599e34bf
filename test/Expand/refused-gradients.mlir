// RUN: suffuse-opt %s --split-input-file --verify-diagnostics --suffuse-pipeline="until=collect"

!x = tensor<4xf32>
func.func @main(%x: !x, %cotangent: !x) -> !x {
  %y = math.sin %x : !x
  // expected-error @+1 {{a second derivative is not supported}}
  %slope = grad.vjp(%y : !x) by(%cotangent) for(%x : !x)
  // expected-note @+1 {{the gradient is asked for here}}
  %curvature = grad.vjp(%slope : !x) by(%cotangent) for(%x : !x)
  return %curvature : !x
}

// -----

!x = tensor<1x4xf32>
func.func @main(%latents: !x, %cotangent: !x) -> !x {
  %times = sampler.timesteps #sampler.edm<> steps 4
  // expected-error @+1 {{no gradient passes through a sampling loop, guidance or a map}}
  %y = sampler.loop #sampler.edm<>, #sampler.euler over %times from %latents predicts x0 : !x {
  ^bb0(%x: !x, %t: tensor<1xf32>):
    sampler.yield %x : !x
  }
  // expected-note @+1 {{the gradient is asked for here}}
  %dx = grad.vjp(%y : !x) by(%cotangent) for(%latents : !x)
  return %dx : !x
}

// -----

!x = tensor<4xf32>
// expected-error @+1 {{the forward and the backward pass each need a result}}
func.func @main(%x: !x, %cotangent: !x {grad.backward}) -> !x {
  return %x : !x
}

// -----

!x = tensor<4xf32>
func.func @main(%x: !x, %cotangent: !x {grad.backward}) -> (!x, !x {grad.backward}) {
  // expected-error @+1 {{a result of the forward pass depends on an argument of the backward pass}}
  %y = arith.addf %x, %cotangent : !x
  return %y, %cotangent : !x, !x
}
