// RUN: suffuse-opt %s --split-input-file --sampler-expand \
// RUN:   | FileCheck %s --implicit-check-not=sampler. --implicit-check-not=math.tanh

// Two steps of Heun's kind are three rows, and the model stands in the loop once.
// CHECK-LABEL: func @two_calls_in_a_step(
// CHECK: graph.check {{.*}} "cannot take {} steps: the step counts that this program holds for its scheduler are 1 to 2"
// CHECK: graph.check {{.*}} "cannot start at step {} of {}: the first steps that this program holds for its scheduler are 0"
// CHECK: graph.loop %{{.+}}(%arg0, %{{[^,]+}}) :
// CHECK-NOT: graph.if
// CHECK: math.tanh
// CHECK-NOT: graph.if
#heun = #sampler.tabulated<order = 2, extra_calls = -1, history = 1>
func.func @two_calls_in_a_step(%start: tensor<3x5xf32>) -> tensor<3x5xf32> {
  %times = sampler.tabulated_times #heun steps 2 runs [
    #sampler.run<steps = 1, rows = dense<[[2., 1., 1., -2., 0., 0., 0., 0.]]> : tensor<1x8xf64>>,
    #sampler.run<steps = 2, rows = dense<[[2., 1., 1., -1., 0., 1., -0.5, 0.],
                                          [1., 1., 0., -0.5, 1., 0., 0., 0.],
                                          [1., 1., 1., -1., 0., 0., 0., 0.]]> : tensor<3x8xf64>>]
  %y = sampler.loop #heun over %times from %start : tensor<3x5xf32> {
  ^bb0(%x: tensor<3x5xf32>, %t: tensor<3xf32>):
    %slope = math.tanh %x : tensor<3x5xf32>
    sampler.yield %slope : tensor<3x5xf32>
  }
  return %y : tensor<3x5xf32>
}

// -----

// The quantile's 31 bits take eight counts, and nothing is sorted.
// CHECK-LABEL: func @threshold(
// CHECK: graph.table steps 2 resizable{{.*}} attributes {rows_of_steps = array<i64: 1, 1>}
// CHECK: graph.loop
// CHECK: math.tanh
// CHECK: graph.reduce sum {{.*}} : tensor<3x8x5xi64> -> tensor<3x8xi64>
// CHECK-NOT: graph.reduce sum {{.*}} : tensor<3x16x5xi64>
// CHECK: arith.divf
#limited = #sampler.tabulated<extra_calls = 1, limit = #sampler.threshold<ratio = 0.5, high = 2>>
func.func @threshold(%start: tensor<3x5xf32>) -> tensor<3x5xf32> {
  %times = sampler.tabulated_times #limited steps 1 runs [
    #sampler.run<steps = 1, rows = dense<1.0> : tensor<2x7xf64>>]
  %y = sampler.loop #limited over %times from %start : tensor<3x5xf32> {
  ^bb0(%x: tensor<3x5xf32>, %t: tensor<3xf32>):
    %clean = math.tanh %x : tensor<3x5xf32>
    sampler.yield %clean : tensor<3x5xf32>
  }
  return %y : tensor<3x5xf32>
}

// -----

// The second order carries one prediction, and calls the model once.
// CHECK-LABEL: func @dpmpp_2m(
// CHECK: graph.loop %{{.+}}(%arg0, %{{[^,]+}}) :
// CHECK: math.tanh
func.func @dpmpp_2m(%start: tensor<3x5xf32>) -> tensor<3x5xf32> {
  %times = sampler.timesteps #sampler.rectified_flow<> steps 7
  %y = sampler.loop #sampler.rectified_flow<>, #sampler.dpmpp_2m over %times from %start
      predicts flow : tensor<3x5xf32> {
  ^bb0(%x: tensor<3x5xf32>, %t: tensor<3xf32>):
    %flow = math.tanh %x : tensor<3x5xf32>
    sampler.yield %flow : tensor<3x5xf32>
  }
  return %y : tensor<3x5xf32>
}
