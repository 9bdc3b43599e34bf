// RUN: suffuse-opt %s --split-input-file --sampler-expand --verify-diagnostics

#own = #sampler.custom<alpha = @f, sigma = @f, alpha_dot = @f, sigma_dot = @f, sigma_inv = @f>
func.func @main(%t: tensor<3xf32>) -> tensor<3xf32> {
  // expected-error @+1 {{the scheduler needs @f to be a function}}
  %y = sampler.coefficient alpha #own, %t : tensor<3xf32>
  return %y : tensor<3xf32>
}

// -----

#own = #sampler.custom<alpha = @f, sigma = @f, alpha_dot = @f, sigma_dot = @f, sigma_inv = @f>
func.func private @f(%t: tensor<f32>) -> tensor<f32> {
  return %t : tensor<f32>
}
func.func @main(%t: tensor<3xf32>) -> tensor<3xf32> {
  // expected-error @+1 {{needs @f to be a function from 'tensor<f64>' to 'tensor<f64>'}}
  %y = sampler.coefficient alpha #own, %t : tensor<3xf32>
  return %y : tensor<3xf32>
}

// -----

#own = #sampler.custom<alpha = @f, sigma = @f, alpha_dot = @f, sigma_dot = @f, sigma_inv = @f>
func.func private @f(%t: tensor<f64>) -> tensor<f64> {
  return %t : tensor<f64>
}
func.func @main(%t: tensor<3xf32>) -> tensor<3xf32> {
  // expected-error @+1 {{the scheduler has no function for loss_weight}}
  %y = sampler.loss_weight #own, %t : tensor<3xf32>
  return %y : tensor<3xf32>
}

// -----

#own = #sampler.custom<alpha = @f, sigma = @f, alpha_dot = @f, sigma_dot = @f, sigma_inv = @f>
func.func private @f(%t: tensor<f64>) -> tensor<f64> {
  // expected-error @+1 {{@f may hold only elementwise ops on one f64 or i1, not this 'graph.weight'}}
  %w = graph.weight "w" : tensor<f64>
  return %t : tensor<f64>
}
func.func @main(%t: tensor<3xf32>) -> tensor<3xf32> {
  %y = sampler.coefficient alpha #own, %t : tensor<3xf32>
  return %y : tensor<3xf32>
}
