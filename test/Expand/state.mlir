// RUN: suffuse-opt %s --split-input-file --suffuse-expand | FileCheck %s --implicit-check-not=sampler.

// CHECK-LABEL: func @carried_through_both_calls_of_a_step(
// CHECK: graph.loop %{{.*}}(%arg0, %arg1)
// CHECK-NEXT: ^bb0(%{{.*}}, %{{.*}}, %[[OLD:.*]]: tensor<3x5xf32>):
// CHECK: %[[ONCE:.*]] = math.sin %[[OLD]]
// CHECK: %[[STEP:.*]]:2 = graph.if column
// CHECK: %[[TWICE:.*]] = math.sin %[[ONCE]]
// CHECK: graph.yield %{{.*}}, %[[TWICE]]
// CHECK: graph.yield %{{.*}}, %[[ONCE]]
// CHECK: graph.yield %[[STEP]]#0, %[[STEP]]#1
func.func @carried_through_both_calls_of_a_step(%x: tensor<3x5xf32>, %first: tensor<3x5xf32>) -> tensor<3x5xf32> {
  %state = sampler.state %first : tensor<3x5xf32>
  %times = sampler.timesteps #sampler.edm<> steps 7
  %y = sampler.loop #sampler.edm<>, #sampler.heun<> over %times from %x predicts x0 : tensor<3x5xf32> {
  ^bb0(%latents: tensor<3x5xf32>, %t: tensor<3xf32>):
    %old = sampler.read %state : tensor<3x5xf32>
    %new = math.sin %old : tensor<3x5xf32>
    sampler.write %new into %state : tensor<3x5xf32>
    sampler.yield %new : tensor<3x5xf32>
  }
  return %y : tensor<3x5xf32>
}

// -----

// CHECK-LABEL: func @zeros_need_no_flag(
// CHECK-SAME: %[[LAST:[a-z0-9]*]]: tensor<5xf32> {graph.state = "last"}) -> (tensor<5xf32>, tensor<5xf32> {graph.state = "last"})
// CHECK: return %[[LAST]], %arg0
func.func @zeros_need_no_flag(%x: tensor<5xf32>) -> tensor<5xf32> {
  %zeros = arith.constant dense<0.0> : tensor<5xf32>
  %state = sampler.state "last" %zeros : tensor<5xf32>
  %old = sampler.read %state : tensor<5xf32>
  sampler.write %x into %state : tensor<5xf32>
  return %old : tensor<5xf32>
}

// -----

// CHECK-LABEL: func @other_values_do(
// CHECK-SAME: {graph.state = "has_run"}, %[[LAST:[a-z0-9]*]]: tensor<5xf32> {graph.state = "last"})
// CHECK: %[[FIRST:.*]] = graph.weight
// CHECK: arith.select %{{.*}}, %[[LAST]], %[[FIRST]]
func.func @other_values_do(%x: tensor<5xf32>) -> tensor<5xf32> {
  %first = graph.weight "first" : tensor<5xf32>
  %state = sampler.state "last" %first : tensor<5xf32>
  %old = sampler.read %state : tensor<5xf32>
  sampler.write %x into %state : tensor<5xf32>
  return %old : tensor<5xf32>
}

// -----

// CHECK-LABEL: func @each_branch_of_guidance_has_its_own(
// CHECK-SAME: tensor<2x3x5xf32> {graph.state = "last"}
func.func @each_branch_of_guidance_has_its_own(%u: tensor<3x5xf32>, %c: tensor<3x5xf32>, %w: tensor<f32>) -> tensor<3x5xf32> {
  %zeros = arith.constant dense<0.0> : tensor<3x5xf32>
  %state = sampler.state "last" %zeros : tensor<3x5xf32>
  %y = sampler.guidance (%u), (%c) scale %w : (tensor<3x5xf32>), (tensor<3x5xf32>), tensor<f32> -> tensor<3x5xf32> {
  ^bb0(%prompt: tensor<3x5xf32>):
    %old = sampler.read %state : tensor<3x5xf32>
    sampler.write %prompt into %state : tensor<3x5xf32>
    sampler.yield %old : tensor<3x5xf32>
  }
  return %y : tensor<3x5xf32>
}

// -----

// CHECK-LABEL: func @a_step_cache_is_one_sum_and_one_branch(
// CHECK-SAME: {graph.state = "step_cache0.is_filled"}
// CHECK: graph.reduce sum
// CHECK-NOT: graph.reduce
// CHECK: graph.if %{{.*}} skips
// CHECK-NEXT: math.tanh
// CHECK: } else {
// CHECK-NEXT: graph.yield
func.func @a_step_cache_is_one_sum_and_one_branch(%residual: tensor<3x5xf32>, %head: tensor<3x5xf32>, %threshold: tensor<f32>) -> tensor<3x5xf32> {
  %y = sampler.step_cache %residual threshold %threshold (%head) : (tensor<3x5xf32>, tensor<f32>, tensor<3x5xf32>) -> tensor<3x5xf32> {
    %tail = math.tanh %head : tensor<3x5xf32>
    sampler.yield %tail : tensor<3x5xf32>
  }
  return %y : tensor<3x5xf32>
}

// -----

// CHECK-LABEL: func @a_batch_takes_a_side_that_any_example_wants(
// CHECK: graph.reduce max
// CHECK: %[[OTHERS:.*]] = graph.if
// CHECK-NEXT: math.cos
// CHECK: graph.reduce max
// CHECK: graph.if
// CHECK-NEXT: %[[OWN:.*]] = math.sin
// CHECK: arith.select %{{.*}}, %[[OWN]], %[[OTHERS]]
func.func @a_batch_takes_a_side_that_any_example_wants(%x: tensor<3x5xf32>, %flags: tensor<3xi1>) -> tensor<3x5xf32> {
  %y = sampler.map (%x, %flags) batch_size 3 : (tensor<3x5xf32>, tensor<3xi1>) -> tensor<3x5xf32> {
  ^bb0(%index: tensor<i64>, %row: tensor<5xf32>, %flag: tensor<i1>):
    %chosen = graph.if %flag : tensor<i1> -> tensor<5xf32> {
      %sin = math.sin %row : tensor<5xf32>
      graph.yield %sin : tensor<5xf32>
    } else {
      %cos = math.cos %row : tensor<5xf32>
      graph.yield %cos : tensor<5xf32>
    }
    sampler.yield %chosen : tensor<5xf32>
  }
  return %y : tensor<3x5xf32>
}
