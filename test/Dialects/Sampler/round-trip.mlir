// RUN: suffuse-opt %s --mlir-print-op-generic | suffuse-opt --mlir-print-local-scope | FileCheck %s

#edm = #sampler.edm<>
!latents = tensor<3x5xf32>

// CHECK: func.func private @defaults() attributes {a = #sampler.edm<>, b = #sampler.euler, c = #sampler.heun<>}
func.func private @defaults() attributes {a = #sampler.edm<>, b = #sampler.euler, c = #sampler.heun<>}
// CHECK: func.func private @sigmas() attributes {a = #sampler.edm<sigma_min = 1.000000e-02, sigma_max = 4.000000e+01, rho = 5.000000e+00>}
func.func private @sigmas() attributes {a = #sampler.edm<sigma_min = 1.000000e-02, sigma_max = 4.000000e+01, rho = 5.000000e+00>}
// CHECK: func.func private @training() attributes {a = #sampler.edm<P_mean = -5.000000e-01, P_std = 0.000000e+00, sigma_data = 1.000000e+00>}
func.func private @training() attributes {a = #sampler.edm<sigma_data = 1.000000e+00, p_mean = -5.000000e-01, p_std = 0.000000e+00>}
// CHECK: @channels() attributes {a = #sampler.edm_log_uniform<sigma_data = [1.000000e+00, 2.000000e+00]>}
func.func private @channels() attributes {a = #sampler.edm_log_uniform<sigma_data = [1, 2]>}
// CHECK: @one_channel() attributes {a = #sampler.edm<sigma_data = [5.000000e-01]>}
func.func private @one_channel() attributes {a = #sampler.edm<sigma_data = [0.5]>}
// CHECK: @student() attributes {a = #sampler.student_t_edm<P_std = 1.000000e+00, nu = 5.000000e+00>}
func.func private @student() attributes {a = #sampler.student_t_edm<nu = 5, P_std = 1>}
// CHECK: @ve() attributes {a = #sampler.ve<sigma_max = 5.000000e+00>}
func.func private @ve() attributes {a = #sampler.ve<sigma_max = 5>}
// CHECK: @vp() attributes {a = #sampler.vp<beta_d = 9.500000e+00>}
func.func private @vp() attributes {a = #sampler.vp<beta_d = 9.5, t_max = 1>}
// CHECK: @iddpm() attributes {a = #sampler.iddpm<C_1 = 5.000000e-01, M = 200>}
func.func private @iddpm() attributes {a = #sampler.iddpm<C_1 = 0.5, M = 200>}
// CHECK: @straight() attributes {a = #sampler.rectified_flow<t_max = 5.000000e-01>, b = #sampler.dpmpp_2m, c = #sampler.exponential_euler}
func.func private @straight() attributes {a = #sampler.rectified_flow<t_max = 0.5>, b = #sampler.dpmpp_2m, c = #sampler.exponential_euler}
// CHECK: @tabulated() attributes {a = #sampler.tabulated<order = 2, limit = #sampler.clip<high = 1.000000e+00>>, b = #sampler.run<steps = 1, rows = dense<1.000000e+00> : tensor<1x4xf64>>}
func.func private @tabulated() attributes {a = #sampler.tabulated<order = 2, limit = #sampler.clip<high = 1>>, b = #sampler.run<steps = 1, rows = dense<1.0> : tensor<1x4xf64>>}
// CHECK: @custom() attributes {a = #sampler.custom<alpha = @a, sigma = @b, alpha_dot = @c, sigma_dot = @d, sigma_inv = @e, timesteps = @f>}
func.func private @custom() attributes {a = #sampler.custom<alpha = @a, sigma = @b, alpha_dot = @c, sigma_dot = @d, sigma_inv = @e, timesteps = @f>}
// CHECK: @churn() attributes {a = #sampler.edm_stochastic_euler<S_churn = 2.000000e+00, num_steps = 8>}
func.func private @churn() attributes {a = #sampler.edm_stochastic_euler<S_churn = 2, num_steps = 8>}
// CHECK: @window() attributes {a = #sampler.edm_stochastic_heun<S_max = 4.000000e+00, churn_in_sigma = true>}
func.func private @window() attributes {a = #sampler.edm_stochastic_heun<S_max = 4, churn_in_sigma = true>}

func.func @times(%given: tensor<4xf64>) {
  // CHECK: sampler.timesteps {{.+}} steps 7
  %times = sampler.timesteps #edm steps 7
  // CHECK: sampler.given_times %{{.+}} : tensor<4xf64>
  %other = sampler.given_times %given : tensor<4xf64>
  // CHECK: sampler.first_time %{{.+}} : tensor<3xf32>
  %first = sampler.first_time %times : tensor<3xf32>
  // CHECK: sampler.sample_time {{.+}} -> tensor<3xf32>
  %drawn = sampler.sample_time #edm -> tensor<3xf32>
  // CHECK: sampler.sample_time {{.+}} noise %{{.+}} -> tensor<3xf32>
  %replayed = sampler.sample_time #edm noise %first -> tensor<3xf32>
  // CHECK: sampler.loss_weight {{.+}}, %{{.+}} : tensor<3xf32>
  %weight = sampler.loss_weight #edm, %drawn : tensor<3xf32>
  return
}

func.func @noise(%t: tensor<3xf32>) {
  // CHECK: sampler.noise normal : tensor<3x5xf32>
  %normal = sampler.noise normal : tensor<3x5xf32>
  // CHECK: sampler.noise uniform : tensor<7xbf16>
  %uniform = sampler.noise uniform : tensor<7xbf16>
  // CHECK: sampler.init_latents {{.+}}, %{{.+}} : tensor<3xf32> -> tensor<3x5xf32>
  %x = sampler.init_latents #edm, %t : tensor<3xf32> -> tensor<3x5xf32>
  // CHECK: sampler.init_latents {{.+}}, %{{.+}} noise %{{.+}} : tensor<3xf32> -> tensor<3x5xf32>
  %replayed = sampler.init_latents #edm, %t noise %normal : tensor<3xf32> -> tensor<3x5xf32>
  // CHECK: sampler.add_noise {{.+}}, %{{.+}}, %{{.+}} : tensor<3x5xf32>, tensor<3xf32>
  %noisy = sampler.add_noise #edm, %x, %t : tensor<3x5xf32>, tensor<3xf32>
  // CHECK: sampler.add_noise {{.+}}, %{{.+}}, %{{.+}} noise %{{.+}} : tensor<3x5xf32>, tensor<3xf32>
  %again = sampler.add_noise #edm, %x, %t noise %normal : tensor<3x5xf32>, tensor<3xf32>
  return
}

func.func @loops(%times: !sampler.times, %start: !latents) {
  // CHECK: sampler.loop {{.+}}, #sampler.heun<alpha = 5.000000e-01> over %{{.+}} from %{{.+}} predicts x0 : {{.+}} {
  %x0 = sampler.loop #edm, #sampler.heun<alpha = 5.000000e-01> over %times from %start predicts x0 : !latents {
  ^bb0(%x: !latents, %t: tensor<3xf32>):
    // CHECK: sampler.yield %{{.+}} : tensor<3x5xf32>
    sampler.yield %x : tensor<3x5xf32>
  }
  // CHECK: sampler.loop {{.+}}, #sampler.euler over %{{.+}} from %{{.+}} predicts epsilon : {{.+}} {
  %epsilon = sampler.loop #edm, #sampler.euler over %times from %start predicts epsilon : !latents {
  ^bb0(%x: !latents, %t: tensor<3xf32>):
    // CHECK: sampler.yield %{{.+}} : tensor<3x5xf32>
    sampler.yield %x : tensor<3x5xf32>
  }
  // CHECK: sampler.loop {{.+}}, #sampler.euler over %{{.+}} from %{{.+}} predicts score : {{.+}} {
  %score = sampler.loop #edm, #sampler.euler over %times from %start predicts score : !latents {
  ^bb0(%x: !latents, %t: tensor<3xf32>):
    // CHECK: sampler.yield %{{.+}} : tensor<3x5xf32>
    sampler.yield %x : tensor<3x5xf32>
  }
  return
}

func.func @formulas(%x: !latents, %t: tensor<3xf32>) {
  // CHECK: sampler.coefficient sigma_dot #sampler.vp<>, %{{.+}} : tensor<3xf32>
  %rate = sampler.coefficient sigma_dot #sampler.vp<>, %t : tensor<3xf32>
  // CHECK: sampler.loss_weight {{.+}} : tensor<3xf32> -> tensor<3x2xf32>
  %weight = sampler.loss_weight #sampler.edm<sigma_data = [1, 2]>, %t : tensor<3xf32> -> tensor<3x2xf32>
  // CHECK: sampler.add_noise {{.+}} noise %{{.+}} chi2 %{{.+}} : tensor<3x5xf32>, tensor<3xf32>
  %noisy = sampler.add_noise #sampler.student_t_edm<>, %x, %t noise %x chi2 %t : !latents, tensor<3xf32>
  // CHECK: sampler.denoiser {{.+}} from x0 %{{[a-z0-9]+}} : tensor<3x5xf32>, tensor<3xf32>
  %flow = sampler.denoiser #edm, %x, %t from x0 %noisy : !latents, tensor<3xf32>
  // CHECK: sampler.denoiser {{.+}} from score %{{.+}} as sde : tensor<3x5xf32>, tensor<3xf32>
  %drift = sampler.denoiser #edm, %x, %t from score %noisy as sde : !latents, tensor<3xf32>
  return
}

func.func @recorded(%times: !sampler.times, %start: !latents, %noise: tensor<7x3x5xf32>) {
  // CHECK: noise %{{.+}} : tensor<7x3x5xf32> predicts x0 as sde time_eval [4, 1] : tensor<3x5xf32> -> tensor<3x2x5xf32> {
  %y, %states = sampler.loop #edm, #sampler.edm_stochastic_heun<> over %times from %start
      noise %noise : tensor<7x3x5xf32> predicts x0 as sde time_eval [4, 1] : !latents -> tensor<3x2x5xf32> {
  ^bb0(%x: !latents, %t: tensor<3xf32>):
    sampler.yield %x : !latents
  }
  return
}

func.func @flow(%s: tensor<4xf32>, %k: tensor<3xi64>, %t: tensor<i64>, %x: tensor<2x5xbf16>) -> tensor<2x1xf32> {
  // CHECK: sampler.flow_step #sampler.flow_sde<diffusion_clip = true> over %{{.+}}, %{{.+}} at %{{.+}} from %{{.+}} noise %
  %a:11 = sampler.flow_step #sampler.flow_sde<diffusion_clip = true> over %s, %k at %t from %x, %x noise %x
      : tensor<4xf32>, tensor<3xi64>, tensor<i64>, tensor<2x5xbf16>, tensor<2x5xbf16>, tensor<2x5xbf16>
  // CHECK: sampler.flow_step #sampler.flow_cps<noise_level = 5.000000e-01> over {{.+}} prev_sample %{{.+}}, tensor<2x5xf32>
  %b:11 = sampler.flow_step #sampler.flow_cps<noise_level = 0.5> over %s, %k at %t from %x, %x prev_sample %a#0
      : tensor<4xf32>, tensor<3xi64>, tensor<i64>, tensor<2x5xbf16>, tensor<2x5xbf16>, tensor<2x5xf32>
  return %b#3 : tensor<2x1xf32>
}

#flow = #sampler.diffusers<{_class_name = "FlowMatchEulerDiscreteScheduler", shift = 3}>
func.func @rollout(%u: tensor<4xf32>, %start: !latents, %first: tensor<i64>) {
  // CHECK: sampler.timesteps #sampler.diffusers<{_class_name = "FlowMatchEulerDiscreteScheduler", shift = 3 : i64}> steps 4 sigmas %{{.+}} : tensor<4xf32>
  %times = sampler.timesteps #flow steps 4 sigmas %u : tensor<4xf32>
  // CHECK: sampler.schedule sigmas {{.+}} : tensor<5xf32>
  %sigmas = sampler.schedule sigmas #flow, %times : tensor<5xf32>
  // CHECK: #sampler.flow_cps<> over %{{.+}} from %{{.+}} start %{{.+}} : tensor<i64> : tensor<3x5xf32> -> tensor<3x5x5xf32>, tensor<3x4xf32> {
  %y:3 = sampler.loop #flow, #sampler.flow_cps<> over %times from %start start %first : tensor<i64>
      : !latents -> tensor<3x5x5xf32>, tensor<3x4xf32> {
  ^bb0(%x: !latents, %t: tensor<3xf32>):
    sampler.yield %x : !latents
  }
  return
}

func.func @batches(%x: !latents, %w: tensor<f32>) {
  // CHECK: sampler.guidance(%{{.+}}), (%{{.+}}) scale %{{.+}} rescale %{{.+}} over "cfg" : (tensor<3x5xf32>), (tensor<3x5xf32>), tensor<f32>, tensor<f32> -> tensor<3x5xf32> {
  %guided = sampler.guidance (%x), (%x) scale %w rescale %w over "cfg"
      : (!latents), (!latents), tensor<f32>, tensor<f32> -> !latents {
  ^bb0(%c: !latents):
    sampler.yield %c : !latents
  }
  // CHECK: sampler.map(%{{.+}}) batch_size 2 over ["dp"] interleaved : (tensor<3x5xf32>) -> tensor<3xi64> {
  %mapped = sampler.map (%x) batch_size 2 over ["dp"] interleaved : (!latents) -> tensor<3xi64> {
  ^bb0(%index: tensor<i64>, %row: tensor<5xf32>):
    sampler.yield %index : tensor<i64>
  }
  return
}

func.func @chosen_by_a_call(%seeds: tensor<3x2xi64>, %level: tensor<f64>, %window: tensor<2xi64>,
                            %s: tensor<4xf32>, %t: tensor<3xf32>) {
  // CHECK: sampler.noise normal seeds %{{.+}} : tensor<3x2xi64> : tensor<3x5xf32>
  %start = sampler.noise normal seeds %seeds : tensor<3x2xi64> : !latents
  // CHECK: sampler.init_latents {{.+}} seeds %{{.+}} : tensor<3x2xi64> : tensor<3xf32> -> tensor<3x5xf32>
  %other = sampler.init_latents #edm, %t seeds %seeds : tensor<3x2xi64> : tensor<3xf32> -> !latents
  %times = sampler.timesteps #flow steps 4
  // CHECK: seeds %{{.+}} : tensor<3x2xi64> noise_level %{{.+}} : tensor<f64> window %{{.+}} : tensor<2xi64> : tensor<3x5xf32> {
  %y = sampler.loop #flow, #sampler.flow_sde<> over %times from %start seeds %seeds : tensor<3x2xi64>
      noise_level %level : tensor<f64> window %window : tensor<2xi64> : !latents {
  ^bb0(%x: !latents, %now: tensor<3xf32>):
    sampler.yield %x : !latents
  }
  // CHECK: sampler.flow_step {{.+}} noise_level %{{.+}} window %{{.+}}, tensor<3xf32>, tensor<2xi64>
  %r:11 = sampler.flow_step #sampler.flow_cps<> over %s, %t at %t from %y, %y noise_level %t window %window
      : tensor<4xf32>, tensor<3xf32>, tensor<3xf32>, !latents, !latents, tensor<3xf32>, tensor<2xi64>
  return
}
