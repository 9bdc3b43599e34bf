// RUN: suffuse-opt %s --split-input-file --verify-diagnostics

// expected-error @+2 {{expected a finite number}}
// expected-error @+1 {{failed to parse}}
func.func private @rho_is_a_word() attributes {value = #sampler.edm<rho = "seven">}

// -----

// expected-error @+1 {{sigma_min must be positive, but is 0}}
func.func private @sigma_min_of_zero() attributes {value = #sampler.edm<sigma_min = 0>}

// -----

// expected-error @+1 {{rho must be positive, but is -7}}
func.func private @negative_rho() attributes {value = #sampler.edm<rho = -7>}

// -----

// expected-error @+1 {{sigma_data must be positive, but is 0}}
func.func private @sigma_data_of_zero() attributes {value = #sampler.edm<sigma_data = 0>}

// -----

// expected-error @+1 {{sigma_max 1 is below sigma_min 2}}
func.func private @sigmas_swapped() attributes {value = #sampler.edm<sigma_min = 2, sigma_max = 1>}

// -----

// expected-error @+1 {{p_std must not be negative, but is -1.5}}
func.func private @negative_spread() attributes {value = #sampler.edm<p_std = -1.5>}

// -----

// expected-error @+1 {{Heun's alpha must lie in (0, 1], but is 1.5}}
func.func private @heun_overshoots() attributes {value = #sampler.heun<alpha = 1.5>}

// -----

func.func @no_steps() {
  // expected-error @+1 {{needs at least one step, but got 0}}
  %times = sampler.timesteps #sampler.edm<> steps 0
  return
}

// -----

func.func @one_given_time(%t: tensor<1xf32>) {
  // expected-error @+1 {{needs at least two times}}
  %times = sampler.given_times %t : tensor<1xf32>
  return
}

// -----

func.func @given_times_in_a_loop(%start: tensor<3x5xf32>) {
  %times = sampler.timesteps #sampler.edm<> steps 7
  %y = sampler.loop #sampler.edm<>, #sampler.euler over %times from %start
      predicts x0 : tensor<3x5xf32> {
  ^bb0(%x: tensor<3x5xf32>, %t: tensor<3xf32>):
    // expected-error @+1 {{cannot stand inside a loop}}
    %inner = sampler.given_times %t : tensor<3xf32>
    sampler.yield %x : tensor<3x5xf32>
  }
  return
}

// -----

func.func @latents_lack_a_time(%t: tensor<2xf32>) {
  // expected-error @+1 {{expects one time for each sample}}
  %y = sampler.init_latents #sampler.edm<>, %t : tensor<2xf32> -> tensor<3x5xf32>
  return
}

// -----

func.func @noise_added_with_a_time_for_each_column(%x: tensor<3x5xf32>, %t: tensor<5xf32>) {
  // expected-error @+1 {{expects one time for each sample}}
  %y = sampler.add_noise #sampler.edm<>, %x, %t : tensor<3x5xf32>, tensor<5xf32>
  return
}

// -----

func.func @model_takes_no_time(%times: !sampler.times, %start: tensor<3x5xf32>) {
  // expected-error @+1 {{expects its body to take latents of type}}
  %y = sampler.loop #sampler.edm<>, #sampler.euler over %times from %start predicts x0 : tensor<3x5xf32> {
  ^bb0(%x: tensor<3x5xf32>):
    sampler.yield %x : tensor<3x5xf32>
  }
  return
}

// -----

func.func @model_yields_the_time(%times: !sampler.times, %start: tensor<3x5xf32>) {
  // expected-error @+1 {{expects its body to yield 'tensor<3x5xf32>'}}
  %y = sampler.loop #sampler.edm<>, #sampler.euler over %times from %start predicts x0 : tensor<3x5xf32> {
  ^bb0(%x: tensor<3x5xf32>, %t: tensor<3xf32>):
    sampler.yield %t : tensor<3xf32>
  }
  return
}

// -----

func.func @model_takes_one_time(%times: !sampler.times, %start: tensor<3x5xf32>) {
  // expected-error @+1 {{expects one time for each sample}}
  %y = sampler.loop #sampler.edm<>, #sampler.euler over %times from %start predicts x0 : tensor<3x5xf32> {
  ^bb0(%x: tensor<3x5xf32>, %t: tensor<1xf32>):
    sampler.yield %x : tensor<3x5xf32>
  }
  return
}

// -----

func.func @loops_nest(%times: !sampler.times, %start: tensor<3x5xf32>) {
  %y = sampler.loop #sampler.edm<>, #sampler.euler over %times from %start predicts x0 : tensor<3x5xf32> {
  ^bb0(%x: tensor<3x5xf32>, %t: tensor<3xf32>):
    // expected-error @+1 {{cannot stand inside another loop}}
    %z = sampler.loop #sampler.edm<>, #sampler.euler over %times from %x predicts x0 : tensor<3x5xf32> {
    ^bb0(%u: tensor<3x5xf32>, %s: tensor<3xf32>):
      sampler.yield %u : tensor<3x5xf32>
    }
    sampler.yield %x : tensor<3x5xf32>
  }
  return
}

// -----

func.func @too_many_steps() {
  // expected-error @+1 {{takes at most 1000000 steps}}
  %times = sampler.timesteps #sampler.edm<> steps 4294967297
  return
}
