// RUN: suffuse-opt %s --mlir-print-op-generic | suffuse-opt --mlir-print-local-scope | FileCheck %s

#edm = #sampler.edm<>
!latents = tensor<3x5xf32>

// CHECK: func.func private @defaults() attributes {a = #sampler.edm<>, b = #sampler.euler, c = #sampler.heun<>}
func.func private @defaults() attributes {a = #sampler.edm<>, b = #sampler.euler, c = #sampler.heun<>}
// CHECK: func.func private @sigmas() attributes {a = #sampler.edm<sigma_min = 1.000000e-02, sigma_max = 4.000000e+01, rho = 5.000000e+00>}
func.func private @sigmas() attributes {a = #sampler.edm<sigma_min = 1.000000e-02, sigma_max = 4.000000e+01, rho = 5.000000e+00>}
// CHECK: func.func private @training() attributes {a = #sampler.edm<sigma_data = 1.000000e+00, p_mean = -5.000000e-01, p_std = 0.000000e+00>}
func.func private @training() attributes {a = #sampler.edm<sigma_data = 1.000000e+00, p_mean = -5.000000e-01, p_std = 0.000000e+00>}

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
