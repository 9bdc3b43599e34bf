// RUN: suffuse-opt %s --split-input-file --sampler-expand \
// RUN:   | FileCheck %s --implicit-check-not=sampler. --implicit-check-not=math.tanh

// Seven steps are one loop, and the schedule is worked out in f64 in its table.
// CHECK-LABEL: func @euler(
// CHECK: %[[TABLE:.+]] = graph.table steps 7 resizable
// CHECK: math.powf {{.*}} : f64
// CHECK: graph.loop %[[TABLE]](%arg0)
// CHECK-NOT: {{graph.if|math.powf}}
// CHECK: math.tanh
// CHECK-NOT: graph.if
func.func @euler(%start: tensor<3x5xf32>) -> tensor<3x5xf32> {
  %times = sampler.timesteps #sampler.edm<> steps 7
  %y = sampler.loop #sampler.edm<>, #sampler.euler over %times from %start
      predicts x0 : tensor<3x5xf32> {
  ^bb0(%x: tensor<3x5xf32>, %t: tensor<3xf32>):
    %clean = math.tanh %x : tensor<3x5xf32>
    sampler.yield %clean : tensor<3x5xf32>
  }
  return %y : tensor<3x5xf32>
}

// -----

// The last step skips the second call of the model.
// CHECK-LABEL: func @heun(
// CHECK: graph.loop
// CHECK: math.tanh
// CHECK: graph.if column {{[0-9]+}} else_steps 1
// CHECK: math.tanh
// CHECK: } else {
func.func @heun(%start: tensor<3x5xf32>) -> tensor<3x5xf32> {
  %times = sampler.timesteps #sampler.edm<> steps 7
  %y = sampler.loop #sampler.edm<>, #sampler.heun<> over %times from %start
      predicts x0 : tensor<3x5xf32> {
  ^bb0(%x: tensor<3x5xf32>, %t: tensor<3xf32>):
    %clean = math.tanh %x : tensor<3x5xf32>
    sampler.yield %clean : tensor<3x5xf32>
  }
  return %y : tensor<3x5xf32>
}

// -----

// Four times fix the number of steps.
// CHECK-LABEL: func @given_times(
// CHECK: graph.table steps 3(%{{.+}} : tensor<4xf64>)
// CHECK: math.tanh
func.func @given_times(%start: tensor<3x5xf32>, %given: tensor<4xf32>) -> tensor<3x5xf32> {
  %times = sampler.given_times %given : tensor<4xf32>
  %y = sampler.loop #sampler.edm<>, #sampler.euler over %times from %start
      predicts x0 : tensor<3x5xf32> {
  ^bb0(%x: tensor<3x5xf32>, %t: tensor<3xf32>):
    %clean = math.tanh %x : tensor<3x5xf32>
    sampler.yield %clean : tensor<3x5xf32>
  }
  return %y : tensor<3x5xf32>
}

// -----

// The model sees bf16, and the step adds in f32.
// CHECK-LABEL: func @narrow_latents(
// CHECK: math.tanh {{.*}} : tensor<3x5xbf16>
// CHECK-NOT: arith.addf {{.*}}bf16
// CHECK: %[[NEXT:.+]] = arith.truncf {{.*}} to tensor<3x5xbf16>
// CHECK-NEXT: graph.yield %[[NEXT]]
func.func @narrow_latents(%start: tensor<3x5xbf16>) -> tensor<3x5xbf16> {
  %times = sampler.timesteps #sampler.edm<> steps 7
  %y = sampler.loop #sampler.edm<>, #sampler.euler over %times from %start
      predicts x0 : tensor<3x5xbf16> {
  ^bb0(%x: tensor<3x5xbf16>, %t: tensor<3xf32>):
    %clean = math.tanh %x : tensor<3x5xbf16>
    sampler.yield %clean : tensor<3x5xbf16>
  }
  return %y : tensor<3x5xbf16>
}

// -----

// What a call chooses is checked once. No step branches on it, and each draws by its sample's seed.
// CHECK-LABEL: func @chosen_by_a_call(
// CHECK: graph.check {{.*}}noise_level must be finite
// CHECK: graph.check {{.*}}the window cannot go
// CHECK: graph.loop
// CHECK-NOT: {{graph.if|graph.check}}
// CHECK: %[[CHOSEN:.+]] = arith.select {{.*}} : tensor<3xi1>, tensor<3xi64>
// CHECK: %[[SEEDS:.+]] = graph.broadcast %[[CHOSEN]]
// CHECK: graph.random normal seed %[[SEEDS]]
// CHECK-NOT: {{graph.if|graph.check}}
#flow = #sampler.diffusers<{_class_name = "FlowMatchEulerDiscreteScheduler"}>
func.func @chosen_by_a_call(%start: tensor<3x5xf32>, %seeds: tensor<3x2xi64>, %level: tensor<f64>,
                            %window: tensor<2xi64>) -> tensor<3x5xf32> {
  %times = sampler.timesteps #flow steps 7
  %y = sampler.loop #flow, #sampler.flow_sde<> over %times from %start seeds %seeds : tensor<3x2xi64>
      noise_level %level : tensor<f64> window %window : tensor<2xi64> : tensor<3x5xf32> {
  ^bb0(%x: tensor<3x5xf32>, %t: tensor<3xf32>):
    sampler.yield %x : tensor<3x5xf32>
  }
  return %y : tensor<3x5xf32>
}
