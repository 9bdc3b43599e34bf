// RUN: suffuse-opt %s --split-input-file --verify-diagnostics

// expected-error @+1 {{expected a finite number}}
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

// expected-error @+1 {{P_std must not be negative, but is -1.5}}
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

// -----

// expected-error @+1 {{duplicate or unknown parameter: p_std}}
func.func private @spread_given_twice() attributes {value = #sampler.edm<P_std = 1, p_std = 2>}

// -----

// expected-error @+1 {{duplicate or unknown parameter: nu}}
func.func private @edm_has_no_nu() attributes {value = #sampler.edm<nu = 3>}

// -----

// expected-error @+1 {{sigma_data must be positive, but is 0}}
func.func private @channel_of_zero() attributes {value = #sampler.edm_log_uniform<sigma_data = [1, 0]>}

// -----

// expected-error @+1 {{nu must exceed 2, but is 2}}
func.func private @infinite_variance() attributes {value = #sampler.student_t_edm<nu = 2>}

// -----

// expected-error @+1 {{sigma_max 100 is below sigma_min 200}}
func.func private @ve_swapped() attributes {value = #sampler.ve<sigma_min = 200>}

// -----

// expected-error @+1 {{beta_min must not be negative, but is -1}}
func.func private @negative_beta() attributes {value = #sampler.vp<beta_min = -1>}

// -----

// expected-error @+1 {{beta_d must be positive, but is 0}}
func.func private @flat_beta() attributes {value = #sampler.vp<beta_d = 0>}

// -----

// expected-error @+1 {{epsilon_s must be positive, but is 0}}
func.func private @vp_ends_at_zero() attributes {value = #sampler.vp<epsilon_s = 0>}

// -----

// expected-error @+1 {{t_max 1 is below epsilon_s 2}}
func.func private @vp_swapped() attributes {value = #sampler.vp<epsilon_s = 2>}

// -----

// expected-error @+1 {{C_1 must lie in (0, 1], but is 0}}
func.func private @no_floor() attributes {value = #sampler.iddpm<C_1 = 0>}

// -----

// expected-error @+1 {{C_2 must not be negative, but is -1}}
func.func private @negative_offset() attributes {value = #sampler.iddpm<C_2 = -1>}

// -----

// expected-error @+1 {{M must be from 1 to a million, but is 0}}
func.func private @no_levels() attributes {value = #sampler.iddpm<M = 0>}

// -----

// expected-error @+1 {{no noise level lies between sigma_min 50 and sigma_max 51}}
func.func private @empty_ladder() attributes {value = #sampler.iddpm<sigma_min = 50, sigma_max = 51, M = 3>}

// -----

// expected-error @+1 {{S_churn must not be negative, but is -1}}
func.func private @negative_churn() attributes {value = #sampler.edm_stochastic_euler<S_churn = -1>}

// -----

// expected-error @+1 {{S_min must not be negative, but is -1}}
func.func private @negative_window() attributes {value = #sampler.edm_stochastic_euler<S_min = -1>}

// -----

// expected-error @+1 {{S_max 1 is below S_min 2}}
func.func private @window_swapped() attributes {value = #sampler.edm_stochastic_euler<S_min = 2, S_max = 1>}

// -----

// expected-error @+1 {{S_noise must not be negative, but is -1}}
func.func private @negative_noise() attributes {value = #sampler.edm_stochastic_heun<S_noise = -1>}

// -----

// expected-error @+1 {{num_steps must be positive, but is 0}}
func.func private @churn_over_no_steps() attributes {value = #sampler.edm_stochastic_heun<num_steps = 0>}

// -----

// expected-error @+1 {{Heun's alpha must lie in (0, 1], but is 0}}
func.func private @stochastic_heun_stays() attributes {value = #sampler.edm_stochastic_heun<alpha = 0>}

// -----

func.func @weight_lacks_channels(%t: tensor<3xf32>) {
  // expected-error @+1 {{gives 'tensor<3x2xf32>', not 'tensor<3xf32>'}}
  %w = sampler.loss_weight #sampler.edm<sigma_data = [1, 2]>, %t : tensor<3xf32>
  return
}

// -----

func.func @chi2_for_normal_noise(%x: tensor<3x5xf32>, %t: tensor<3xf32>) {
  // expected-error @+1 {{takes chi2 only for Student-t noise, not for #sampler.ve<>}}
  %y = sampler.add_noise #sampler.ve<>, %x, %t chi2 %t : tensor<3x5xf32>, tensor<3xf32>
  return
}

// -----

func.func @denoiser_lacks_a_time(%x: tensor<3x5xf32>, %t: tensor<2xf32>) {
  // expected-error @+1 {{expects one time for each sample}}
  %y = sampler.denoiser #sampler.ve<>, %x, %t from x0 %x : tensor<3x5xf32>, tensor<2xf32>
  return
}

// -----

func.func @churn_past_one(%start: tensor<3x5xf32>) {
  %times = sampler.timesteps #sampler.vp<> steps 7
  // expected-error @+1 {{may churn sigma up to 1.25, but under vp it cannot pass 1; set S_max below 0.8}}
  %y = sampler.loop #sampler.vp<>, #sampler.edm_stochastic_euler<S_churn = 4.5, churn_in_sigma = true> over %times from %start
      predicts x0 : tensor<3x5xf32> {
  ^bb0(%x: tensor<3x5xf32>, %t: tensor<3xf32>):
    sampler.yield %x : tensor<3x5xf32>
  }
  return
}

// -----

func.func @noise_for_euler(%start: tensor<3x5xf32>, %noise: tensor<6x3x5xf32>) {
  %times = sampler.timesteps #sampler.vp<> steps 7
  // expected-error @+1 {{has noise, but its step draws none}}
  %y = sampler.loop #sampler.vp<>, #sampler.euler over %times from %start
      noise %noise : tensor<6x3x5xf32> predicts x0 : tensor<3x5xf32> {
  ^bb0(%x: tensor<3x5xf32>, %t: tensor<3xf32>):
    sampler.yield %x : tensor<3x5xf32>
  }
  return
}

// -----

func.func @noise_lacks_a_step(%start: tensor<3x5xf32>, %noise: tensor<6x3x5xf32>) {
  %times = sampler.timesteps #sampler.vp<> steps 7
  // expected-error @+1 {{expects noise of type 'tensor<7x3x5xf32>'}}
  %y = sampler.loop #sampler.vp<>, #sampler.edm_stochastic_heun<> over %times from %start
      noise %noise : tensor<6x3x5xf32> predicts x0 : tensor<3x5xf32> {
  ^bb0(%x: tensor<3x5xf32>, %t: tensor<3xf32>):
    sampler.yield %x : tensor<3x5xf32>
  }
  return
}

// -----

func.func @steps_without_states(%start: tensor<3x5xf32>) {
  %times = sampler.timesteps #sampler.vp<> steps 7
  // expected-error @+1 {{needs both steps in time_eval and a result for them}}
  %y = sampler.loop #sampler.vp<>, #sampler.euler over %times from %start
      predicts x0 time_eval [1] : tensor<3x5xf32> {
  ^bb0(%x: tensor<3x5xf32>, %t: tensor<3xf32>):
    sampler.yield %x : tensor<3x5xf32>
  }
  return
}

// -----

func.func @state_after_the_end(%start: tensor<3x5xf32>) {
  %times = sampler.timesteps #sampler.vp<> steps 7
  // expected-error @+1 {{has 7 in time_eval, outside [0, 7)}}
  %y:2 = sampler.loop #sampler.vp<>, #sampler.euler over %times from %start
      predicts x0 time_eval [7] : tensor<3x5xf32> -> tensor<3x1x5xf32> {
  ^bb0(%x: tensor<3x5xf32>, %t: tensor<3xf32>):
    sampler.yield %x : tensor<3x5xf32>
  }
  return
}

// -----

func.func @state_kept_twice(%start: tensor<3x5xf32>) {
  %times = sampler.timesteps #sampler.vp<> steps 7
  // expected-error @+1 {{expects states of type 'tensor<3x1x5xf32>'}}
  %y:2 = sampler.loop #sampler.vp<>, #sampler.euler over %times from %start
      predicts x0 time_eval [1, 1] : tensor<3x5xf32> -> tensor<3x2x5xf32> {
  ^bb0(%x: tensor<3x5xf32>, %t: tensor<3xf32>):
    sampler.yield %x : tensor<3x5xf32>
  }
  return
}

// -----

// expected-error @+1 {{noise_level must not be negative, but is -0.5}}
func.func private @negative_noise_level() attributes {value = #sampler.flow_sde<noise_level = -0.5>}

// -----

// expected-error @+1 {{diffusion_clip_value must be positive, but is 0}}
func.func private @clip_of_zero() attributes {value = #sampler.flow_cps<diffusion_clip_value = 0>}

// -----

// expected-error @+1 {{unknown attribute `flow_ode`}}
func.func private @unknown_sde_type() attributes {value = #sampler.flow_ode<>}

// -----

func.func @flow_lacks_a_sigma(%s: tensor<3xf32>, %k: tensor<3xf32>, %t: tensor<2xf32>, %x: tensor<2x5xf32>, %v: tensor<2x5xf32>) {
  // expected-error @+1 {{expects one more sigma than timesteps}}
  %r:11 = sampler.flow_step #sampler.flow_sde<> over %s, %k at %t from %x, %v
      : tensor<3xf32>, tensor<3xf32>, tensor<2xf32>, tensor<2x5xf32>, tensor<2x5xf32>
  return
}

// -----

func.func @flow_lacks_a_timestep(%s: tensor<4xf32>, %k: tensor<3xf32>, %t: tensor<1xf32>, %x: tensor<2x5xf32>, %v: tensor<2x5xf32>) {
  // expected-error @+1 {{expects one timestep for each sample}}
  %r:11 = sampler.flow_step #sampler.flow_sde<> over %s, %k at %t from %x, %v
      : tensor<4xf32>, tensor<3xf32>, tensor<1xf32>, tensor<2x5xf32>, tensor<2x5xf32>
  return
}

// -----

func.func @flow_of_a_vector(%s: tensor<4xf32>, %k: tensor<3xf32>, %t: tensor<2xf32>, %x: tensor<2xf32>, %v: tensor<2xf32>) {
  // expected-error @+1 {{needs a sample of at least two dimensions, not 'tensor<2xf32>'}}
  %r:11 = sampler.flow_step #sampler.flow_sde<> over %s, %k at %t from %x, %v
      : tensor<4xf32>, tensor<3xf32>, tensor<2xf32>, tensor<2xf32>, tensor<2xf32>
  return
}

// -----

func.func @velocity_of_another_shape(%s: tensor<4xf32>, %k: tensor<3xf32>, %t: tensor<2xf32>, %x: tensor<2x5xf32>, %v: tensor<2x6xf32>) {
  // expected-error @+1 {{expects the shape of 'tensor<2x5xf32>', but got 'tensor<2x6xf32>'}}
  %r:11 = sampler.flow_step #sampler.flow_sde<> over %s, %k at %t from %x, %v
      : tensor<4xf32>, tensor<3xf32>, tensor<2xf32>, tensor<2x5xf32>, tensor<2x6xf32>
  return
}

// -----

func.func @flow_draws_and_scores(%s: tensor<4xf32>, %k: tensor<3xf32>, %t: tensor<2xf32>, %x: tensor<2x5xf32>, %v: tensor<2x5xf32>) {
  // expected-error @+1 {{takes noise or prev_sample, not both}}
  %r:11 = sampler.flow_step #sampler.flow_sde<> over %s, %k at %t from %x, %v noise %x prev_sample %x
      : tensor<4xf32>, tensor<3xf32>, tensor<2xf32>, tensor<2x5xf32>, tensor<2x5xf32>, tensor<2x5xf32>, tensor<2x5xf32>
  return
}

// -----

// expected-error @+1 {{the config has no _class_name}}
func.func private @no_class() attributes {value = #sampler.diffusers<{shift = 3}>}

// -----

// expected-error @+1 {{_class_name "PNDMScheduler" is not implemented}}
func.func private @other_class() attributes {value = #sampler.diffusers<{_class_name = "PNDMScheduler"}>}

// -----

// expected-error @+1 {{thresholding = true is not implemented}}
func.func private @feature_that_is_on() attributes {value = #sampler.diffusers<{_class_name = "DDIMScheduler", thresholding = true}>}

// -----

// expected-error @+1 {{variance_type "learned" is not implemented}}
func.func private @value_that_is_not_listed() attributes {value = #sampler.diffusers<{_class_name = "DDPMScheduler", variance_type = "learned"}>}

// -----

// expected-error @+1 {{solver_order must be a whole number in [1, 2], but is 3}}
func.func private @order_out_of_range() attributes {value = #sampler.diffusers<{_class_name = "DPMSolverMultistepScheduler", solver_order = 3}>}

// -----

// expected-error @+1 {{clip_sample must be true or false}}
func.func private @flag_of_another_type() attributes {value = #sampler.diffusers<{_class_name = "DDIMScheduler", clip_sample = "no"}>}

// -----

// expected-error @+1 {{use_dynamic_shifting needs mu}}
func.func private @no_mu() attributes {value = #sampler.diffusers<{_class_name = "FlowMatchEulerDiscreteScheduler", use_dynamic_shifting = true}>}

// -----

// expected-error @+1 {{trained_betas has 1 entries, but num_train_timesteps is 1000}}
func.func private @too_few_betas() attributes {value = #sampler.diffusers<{_class_name = "DDPMScheduler", trained_betas = [0.5]}>}

// -----

// expected-error @+1 {{noise levels that do not rise}}
func.func private @levels_that_fall() attributes {value = #sampler.diffusers<{_class_name = "EulerDiscreteScheduler", use_karras_sigmas = true, rescale_betas_zero_snr = true}>}

// -----

// expected-error @+1 {{sigma_fn and sigma_inv_fn come together}}
func.func private @no_inverse() attributes {value = #sampler.edm_stochastic_euler<sigma_fn = @f>}

// -----

#ddim = #sampler.diffusers<{_class_name = "DDIMScheduler"}>
func.func @more_steps_than_training() {
  // expected-error @+1 {{takes at most 1000 steps, but got 1001}}
  %times = sampler.timesteps #ddim steps 1001
  return
}

// -----

#ddim = #sampler.diffusers<{_class_name = "DDIMScheduler"}>
func.func @sigmas_without_flow(%u: tensor<4xf32>) {
  // expected-error @+1 {{takes sigmas only under flow matching}}
  %times = sampler.timesteps #ddim steps 4 sigmas %u : tensor<4xf32>
  return
}

// -----

#ddim = #sampler.diffusers<{_class_name = "DDIMScheduler"}>
func.func @sigmas_of_ddim(%times: !sampler.times) {
  // expected-error @+1 {{DDIM and DDPM do not have}}
  %s = sampler.schedule sigmas #ddim, %times : tensor<4xf32>
  return
}

// -----

#ddim = #sampler.diffusers<{_class_name = "DDIMScheduler"}>
func.func @deviation_of_rank_one(%times: !sampler.times) {
  // expected-error @+1 {{gives a tensor of rank 0}}
  %s = sampler.schedule init_noise_sigma #ddim, %times : tensor<1xf32>
  return
}

// -----

#ddim = #sampler.diffusers<{_class_name = "DDIMScheduler"}>
func.func @first_time_of_diffusers() {
  %times = sampler.timesteps #ddim steps 7
  // expected-error @+1 {{needs the times of a linear-Gaussian scheduler}}
  %t = sampler.first_time %times : tensor<3xf32>
  return
}

// -----

#ddim = #sampler.diffusers<{_class_name = "DDIMScheduler"}>
func.func @times_of_another(%start: tensor<3x5xf32>) {
  %times = sampler.timesteps #sampler.vp<> steps 7
  // expected-error @+1 {{has the times of another scheduler}}
  %y = sampler.loop #ddim over %times from %start : tensor<3x5xf32> {
  ^bb0(%x: tensor<3x5xf32>, %t: tensor<3xf32>):
    sampler.yield %x : tensor<3x5xf32>
  }
  return
}

// -----

func.func @no_solver(%times: !sampler.times, %start: tensor<3x5xf32>) {
  // expected-error @+1 {{needs a solver}}
  %y = sampler.loop #sampler.vp<> over %times from %start predicts x0 : tensor<3x5xf32> {
  ^bb0(%x: tensor<3x5xf32>, %t: tensor<3xf32>):
    sampler.yield %x : tensor<3x5xf32>
  }
  return
}

// -----

func.func @no_prediction(%times: !sampler.times, %start: tensor<3x5xf32>) {
  // expected-error @+1 {{needs to know what the model predicts}}
  %y = sampler.loop #sampler.vp<>, #sampler.euler over %times from %start : tensor<3x5xf32> {
  ^bb0(%x: tensor<3x5xf32>, %t: tensor<3xf32>):
    sampler.yield %x : tensor<3x5xf32>
  }
  return
}

// -----

#ddim = #sampler.diffusers<{_class_name = "DDIMScheduler"}>
func.func @two_solvers(%times: !sampler.times, %start: tensor<3x5xf32>) {
  // expected-error @+1 {{a scheduler of diffusers is its own}}
  %y = sampler.loop #ddim, #sampler.euler over %times from %start : tensor<3x5xf32> {
  ^bb0(%x: tensor<3x5xf32>, %t: tensor<3xf32>):
    sampler.yield %x : tensor<3x5xf32>
  }
  return
}

// -----

#ddim = #sampler.diffusers<{_class_name = "DDIMScheduler"}>
func.func @two_predictions(%times: !sampler.times, %start: tensor<3x5xf32>) {
  // expected-error @+1 {{takes no prediction}}
  %y = sampler.loop #ddim over %times from %start predicts x0 : tensor<3x5xf32> {
  ^bb0(%x: tensor<3x5xf32>, %t: tensor<3xf32>):
    sampler.yield %x : tensor<3x5xf32>
  }
  return
}

// -----

#ddim = #sampler.diffusers<{_class_name = "DDIMScheduler"}>
func.func @rollout_without_flow(%times: !sampler.times, %start: tensor<3x5xf32>) {
  // expected-error @+1 {{takes a flow step only with}}
  %y = sampler.loop #ddim, #sampler.flow_sde<> over %times from %start : tensor<3x5xf32> {
  ^bb0(%x: tensor<3x5xf32>, %t: tensor<3xf32>):
    sampler.yield %x : tensor<3x5xf32>
  }
  return
}

// -----

func.func @own_step_with_one_time(%times: !sampler.times, %start: tensor<3x5xf32>) {
  // expected-error @+1 {{and two times}}
  %y = sampler.loop #sampler.vp<>, #sampler.own_step over %times from %start : tensor<3x5xf32> {
  ^bb0(%x: tensor<3x5xf32>, %t: tensor<3xf32>):
    sampler.yield %x : tensor<3x5xf32>
  }
  return
}

// -----

func.func @too_few_slots(%start: tensor<3x5xf32>) {
  %times = sampler.timesteps #sampler.vp<> steps 7
  // expected-error @+1 {{expects states of type 'tensor<3x8x5xf32>'}}
  %y:2 = sampler.loop #sampler.vp<>, #sampler.euler over %times from %start predicts x0 : tensor<3x5xf32> -> tensor<3x7x5xf32> {
  ^bb0(%x: tensor<3x5xf32>, %t: tensor<3xf32>):
    sampler.yield %x : tensor<3x5xf32>
  }
  return
}

// -----

#ddim = #sampler.diffusers<{_class_name = "DDIMScheduler"}>
func.func @log_probs_without_rollout(%times: !sampler.times, %start: tensor<3x5xf32>) {
  // expected-error @+1 {{keeps log-probabilities only}}
  %y:3 = sampler.loop #ddim over %times from %start : tensor<3x5xf32> -> tensor<3x8x5xf32>, tensor<3x7xf32> {
  ^bb0(%x: tensor<3x5xf32>, %t: tensor<3xf32>):
    sampler.yield %x : tensor<3x5xf32>
  }
  return
}

// -----

func.func @branches_differ(%u: tensor<3x4xf32>, %c: tensor<3x5xf32>, %w: tensor<f32>) {
  // expected-error @+1 {{expects both branches and its body to take the same types}}
  %y = sampler.guidance (%u), (%c) scale %w : (tensor<3x4xf32>), (tensor<3x5xf32>), tensor<f32> -> tensor<3x5xf32> {
  ^bb0(%x: tensor<3x5xf32>):
    sampler.yield %x : tensor<3x5xf32>
  }
  return
}

// -----

func.func @scales_of_another_batch(%u: tensor<3x5xf32>, %c: tensor<3x5xf32>, %w: tensor<2xf32>) {
  // expected-error @+1 {{expects one scale, or one for each sample}}
  %y = sampler.guidance (%u), (%c) scale %w : (tensor<3x5xf32>), (tensor<3x5xf32>), tensor<2xf32> -> tensor<3x5xf32> {
  ^bb0(%x: tensor<3x5xf32>):
    sampler.yield %x : tensor<3x5xf32>
  }
  return
}

// -----

func.func @batch_size_of_zero(%x: tensor<3x5xf32>) {
  // expected-error @+1 {{needs a positive batch_size, but got 0}}
  %y = sampler.map (%x) batch_size 0 : (tensor<3x5xf32>) -> tensor<3xi64> {
  ^bb0(%index: tensor<i64>, %row: tensor<5xf32>):
    sampler.yield %index : tensor<i64>
  }
  return
}

// -----

func.func @two_numbers_of_examples(%x: tensor<3x5xf32>) {
  // expected-error @+1 {{expects one number of examples}}
  %y = sampler.map (%x) : (tensor<3x5xf32>) -> tensor<4xi64> {
  ^bb0(%index: tensor<i64>, %row: tensor<5xf32>):
    sampler.yield %index : tensor<i64>
  }
  return
}

// -----

func.func @body_takes_the_batch(%x: tensor<3x5xf32>) {
  // expected-error @+1 {{expects its body to take}}
  %y = sampler.map (%x) : (tensor<3x5xf32>) -> tensor<3xi64> {
  ^bb0(%index: tensor<i64>, %row: tensor<3x5xf32>):
    sampler.yield %index : tensor<i64>
  }
  return
}

// -----

func.func @maps_nest() {
  %y = sampler.map () : () -> tensor<3xi64> {
  ^bb0(%i: tensor<i64>):
    // expected-error @+1 {{cannot stand inside another map}}
    %z = sampler.map () : () -> tensor<3xi64> {
    ^bb0(%j: tensor<i64>):
      sampler.yield %j : tensor<i64>
    }
    sampler.yield %i : tensor<i64>
  }
  return
}

// -----

#flow = #sampler.diffusers<{_class_name = "FlowMatchEulerDiscreteScheduler"}>
func.func @window_without_rollout(%times: !sampler.times, %start: tensor<3x5xf32>, %given: tensor<2xi64>) {
  // expected-error @+1 {{takes a noise level or a window only with a flow step}}
  %y = sampler.loop #flow over %times from %start
      window %given : tensor<2xi64> : tensor<3x5xf32> {
  ^bb0(%x: tensor<3x5xf32>, %t: tensor<3xf32>):
    sampler.yield %x : tensor<3x5xf32>
  }
  return
}

// -----

#flow = #sampler.diffusers<{_class_name = "FlowMatchEulerDiscreteScheduler"}>
func.func @noise_level_without_rollout(%times: !sampler.times, %start: tensor<3x5xf32>, %given: tensor<f64>) {
  // expected-error @+1 {{takes a noise level or a window only with a flow step}}
  %y = sampler.loop #flow over %times from %start
      noise_level %given : tensor<f64> : tensor<3x5xf32> {
  ^bb0(%x: tensor<3x5xf32>, %t: tensor<3xf32>):
    sampler.yield %x : tensor<3x5xf32>
  }
  return
}

// -----

#flow = #sampler.diffusers<{_class_name = "FlowMatchEulerDiscreteScheduler"}>
func.func @window_of_three(%times: !sampler.times, %start: tensor<3x5xf32>, %given: tensor<3xi64>) {
  // expected-error @+1 {{expects a window's first step and its end, but got 'tensor<3xi64>'}}
  %y = sampler.loop #flow, #sampler.flow_sde<> over %times from %start
      window %given : tensor<3xi64> : tensor<3x5xf32> {
  ^bb0(%x: tensor<3x5xf32>, %t: tensor<3xf32>):
    sampler.yield %x : tensor<3x5xf32>
  }
  return
}

// -----

#flow = #sampler.diffusers<{_class_name = "FlowMatchEulerDiscreteScheduler"}>
func.func @loop_lacks_a_seed(%times: !sampler.times, %start: tensor<3x5xf32>, %given: tensor<2x2xi64>) {
  // expected-error @+1 {{expects a seed and an index for each sample of 'tensor<3x5xf32>'}}
  %y = sampler.loop #flow, #sampler.flow_sde<> over %times from %start
      seeds %given : tensor<2x2xi64> : tensor<3x5xf32> {
  ^bb0(%x: tensor<3x5xf32>, %t: tensor<3xf32>):
    sampler.yield %x : tensor<3x5xf32>
  }
  return
}

// -----

func.func @flow_lacks_a_noise_level(%s: tensor<4xf32>, %k: tensor<3xf32>, %t: tensor<2xf32>, %x: tensor<2x5xf32>, %given: tensor<1xf64>) {
  // expected-error @+1 {{expects one noise level for each sample}}
  %r:11 = sampler.flow_step #sampler.flow_sde<> over %s, %k at %t from %x, %x noise_level %given
      : tensor<4xf32>, tensor<3xf32>, tensor<2xf32>, tensor<2x5xf32>, tensor<2x5xf32>, tensor<1xf64>
  return
}

// -----

func.func @flow_window_of_one(%s: tensor<4xf32>, %k: tensor<3xf32>, %t: tensor<2xf32>, %x: tensor<2x5xf32>, %given: tensor<1xi32>) {
  // expected-error @+1 {{expects a window's first step and its end}}
  %r:11 = sampler.flow_step #sampler.flow_sde<> over %s, %k at %t from %x, %x window %given
      : tensor<4xf32>, tensor<3xf32>, tensor<2xf32>, tensor<2x5xf32>, tensor<2x5xf32>, tensor<1xi32>
  return
}

// -----

func.func @seeds_without_indices(%seeds: tensor<3x1xi64>) {
  // expected-error @+1 {{expects a seed and an index for each sample}}
  %x = sampler.noise normal seeds %seeds : tensor<3x1xi64> : tensor<3x5xf32>
  return
}

// -----

func.func @latents_lack_a_seed(%seeds: tensor<2x2xi64>, %t: tensor<3xf32>) {
  // expected-error @+1 {{expects a seed and an index for each sample}}
  %x = sampler.init_latents #sampler.edm<>, %t seeds %seeds : tensor<2x2xi64> : tensor<3xf32> -> tensor<3x5xf32>
  return
}
