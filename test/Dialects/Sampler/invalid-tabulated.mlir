// RUN: suffuse-opt %s --split-input-file --verify-diagnostics

// expected-error @+1 {{t_max must lie in (0, 1], but is 1.5}}
func.func private @flow_past_the_noise() attributes {value = #sampler.rectified_flow<t_max = 1.5>}

// -----

// expected-error @+1 {{high -1 is below low 1}}
func.func private @clip_to_nothing() attributes {value = #sampler.clip<low = 1, high = -1>}

// -----

// expected-error @+1 {{ratio must lie in [0, 1], but is 99.5}}
func.func private @ratio_out_of_range() attributes {value = #sampler.threshold<ratio = 99.5>}

// -----

// expected-error @+1 {{high must be at least 1}}
func.func private @threshold_below_one() attributes {value = #sampler.threshold<high = 0.5>}

// -----

// expected-error @+1 {{order must lie in [1, 100], but is 0}}
func.func private @no_calls() attributes {value = #sampler.tabulated<order = 0>}

// -----

// expected-error @+1 {{history must lie in [0, 100], but is -1}}
func.func private @negative_history() attributes {value = #sampler.tabulated<history = -1>}

// -----

// expected-error @+1 {{limit must be a clip or a threshold}}
func.func private @limit_of_another_kind() attributes {value = #sampler.tabulated<limit = #sampler.euler>}

// -----

// expected-error @+1 {{start must lie in [0, 1], but is 2}}
func.func private @start_past_the_end() attributes {value = #sampler.run<steps = 2, start = 2, rows = dense<1.0> : tensor<1x4xf64>>}

// -----

// expected-error @+1 {{rows must be a matrix of finite f64}}
func.func private @rows_in_f32() attributes {value = #sampler.run<steps = 1, rows = dense<1.0> : tensor<1x4xf32>>}

// -----

#run = #sampler.run<steps = 2, rows = dense<1.0> : tensor<2x4xf64>>
func.func @too_few_columns() {
  // expected-error @+1 {{for 2 steps from step 0 expects 2 rows of 8 coefficients}}
  %times = sampler.tabulated_times #sampler.tabulated<history = 1> steps 2 runs [#run]
  return
}

// -----

#run = #sampler.run<steps = 2, rows = dense<1.0> : tensor<2x4xf64>>
func.func @too_few_rows() {
  // expected-error @+1 {{expects 4 rows of 4 coefficients}}
  %times = sampler.tabulated_times #sampler.tabulated<order = 2> steps 2 runs [#run]
  return
}

// -----

#run = #sampler.run<steps = 2, rows = dense<1.0> : tensor<2x4xf64>>
func.func @run_without_calls() {
  // expected-error @+1 {{would not call the model}}
  %times = sampler.tabulated_times #sampler.tabulated<extra_calls = -2> steps 2 runs [#run]
  return
}

// -----

#run = #sampler.run<steps = 2, rows = dense<1.0> : tensor<2x4xf64>>
func.func @run_twice() {
  // expected-error @+1 {{has two runs}}
  %times = sampler.tabulated_times #sampler.tabulated<> steps 2 runs [#run, #run]
  return
}

// -----

#run = #sampler.run<steps = 2, rows = dense<1.0> : tensor<2x4xf64>>
func.func @no_default_run() {
  // expected-error @+1 {{has no run of its 3 steps}}
  %times = sampler.tabulated_times #sampler.tabulated<> steps 3 runs [#run]
  return
}

// -----

func.func @times_without_runs() {
  // expected-error @+1 {{'sampler.tabulated_times' does}}
  %times = sampler.timesteps #sampler.tabulated<> steps 2
  return
}

// -----

#run = #sampler.run<steps = 2, rows = dense<1.0> : tensor<2x4xf64>>
func.func @sigmas() {
  %times = sampler.tabulated_times #sampler.tabulated<> steps 2 runs [#run]
  // expected-error @+1 {{gives only init_noise_sigma}}
  %s = sampler.schedule sigmas #sampler.tabulated<>, %times : tensor<3xf32>
  return
}

// -----

#run = #sampler.run<steps = 2, rows = dense<1.0> : tensor<2x4xf64>>
func.func @first_time() {
  %times = sampler.tabulated_times #sampler.tabulated<> steps 2 runs [#run]
  // expected-error @+1 {{needs the times of a linear-Gaussian scheduler}}
  %t = sampler.first_time %times : tensor<3xf32>
  return
}

// -----

#run = #sampler.run<steps = 2, rows = dense<1.0> : tensor<2x4xf64>>
func.func @times_of_another_table(%start: tensor<3xf32>) {
  %times = sampler.tabulated_times #sampler.tabulated<> steps 2 runs [#run]
  // expected-error @+1 {{has the times of another scheduler}}
  %y = sampler.loop #sampler.tabulated<draws = 1> over %times from %start : tensor<3xf32> {
  ^bb0(%x: tensor<3xf32>, %t: tensor<3xf32>):
    sampler.yield %x : tensor<3xf32>
  }
  return
}

// -----

func.func @times_of_a_formula(%start: tensor<3xf32>) {
  %times = sampler.timesteps #sampler.edm<> steps 2
  // expected-error @+1 {{has the times of another scheduler}}
  %y = sampler.loop #sampler.tabulated<> over %times from %start : tensor<3xf32> {
  ^bb0(%x: tensor<3xf32>, %t: tensor<3xf32>):
    sampler.yield %x : tensor<3xf32>
  }
  return
}

// -----

func.func @noise_for_each_step(%start: tensor<3xf32>, %noise: tensor<2x3xf32>) {
  %times = sampler.tabulated_times #sampler.tabulated<draws = 2> steps 2 runs [
    #sampler.run<steps = 2, rows = dense<1.0> : tensor<2x6xf64>>]
  // expected-error @+1 {{expects noise of type 'tensor<4x3xf32>'}}
  %y = sampler.loop #sampler.tabulated<draws = 2> over %times from %start noise %noise : tensor<2x3xf32> : tensor<3xf32> {
  ^bb0(%x: tensor<3xf32>, %t: tensor<3xf32>):
    sampler.yield %x : tensor<3xf32>
  }
  return
}
