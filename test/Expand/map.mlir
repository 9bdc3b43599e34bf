// RUN: suffuse-opt %s --split-input-file --sampler-expand --verify-diagnostics --mlir-print-local-scope \
// RUN:   | FileCheck %s --implicit-check-not=sampler.

// Two runs of up to 6 go in two trips of 3 each, rather than of 4 and then 2.
// The filter is shared, so the convolution only has a larger batch.
// CHECK-LABEL: func @micro_batches(
// CHECK: graph.table steps 2 {
// CHECK: graph.loop
// CHECK: graph.take_rows %arg0 from %{{.+}} run 6 {{.*}} -> tensor<6x1x2x7xf32>
// CHECK: dist.constrain open {{.*}} : tensor<6x1x2x7xf32> to #dist.layout<@mesh, [{"dp"}, {}, {}, {}]>
// CHECK: graph.conv {{.*}} : (tensor<6x2x7xf32>, tensor<2x2x3xf32>) -> tensor<6x2x5xf32>
// CHECK: graph.put_rows {{.*}} run 6 {{.*}} -> tensor<11x1x2x5xf32>
dist.mesh @mesh = <["dp" = 2]>
func.func @micro_batches(%x: tensor<11x1x2x7xf32>, %w: tensor<2x2x3xf32>) -> tensor<11x1x2x5xf32> {
  %y = sampler.map (%x) batch_size 4 over ["dp"] : (tensor<11x1x2x7xf32>) -> tensor<11x1x2x5xf32> {
  ^bb0(%index: tensor<i64>, %one: tensor<1x2x7xf32>):
    %c = graph.conv %one, %w : (tensor<1x2x7xf32>, tensor<2x2x3xf32>) -> tensor<1x2x5xf32>
    sampler.yield %c : tensor<1x2x5xf32>
  }
  return %y : tensor<11x1x2x5xf32>
}

// -----

// One micro-batch needs no loop, and what all examples share is computed once.
// CHECK-LABEL: func @one_batch(
// CHECK-NOT: graph.loop
// CHECK: math.exp %arg1 : tensor<5xf32>
// CHECK: arith.addf {{.*}} : tensor<15xf32>
func.func @one_batch(%x: tensor<3x5xf32>, %shared: tensor<5xf32>) -> tensor<3x5xf32> {
  %y = sampler.map (%x) batch_size 8 : (tensor<3x5xf32>) -> tensor<3x5xf32> {
  ^bb0(%index: tensor<i64>, %one: tensor<5xf32>):
    %e = math.exp %shared : tensor<5xf32>
    %sum = arith.addf %one, %e : tensor<5xf32>
    sampler.yield %sum : tensor<5xf32>
  }
  return %y : tensor<3x5xf32>
}

// -----

// CHECK-LABEL: func @interleaved_batches_share_the_loop(
// CHECK: graph.loop {{.*}} : (tensor<2x5xf32>, tensor<1x5xf32>) ->
// CHECK: math.tanh {{.*}} : tensor<2x5xf32>
// CHECK: math.tanh {{.*}} : tensor<1x5xf32>
// CHECK-NOT: graph.loop
func.func @interleaved_batches_share_the_loop(%x: tensor<3x1x5xf32>) -> tensor<3x1x5xf32> {
  %y = sampler.map (%x) batch_size 2 interleaved : (tensor<3x1x5xf32>) -> tensor<3x1x5xf32> {
  ^bb0(%index: tensor<i64>, %one: tensor<1x5xf32>):
    %times = sampler.timesteps #sampler.edm<> steps 7
    %end = sampler.loop #sampler.edm<>, #sampler.euler over %times from %one predicts x0 : tensor<1x5xf32> {
    ^bb0(%now: tensor<1x5xf32>, %t: tensor<1xf32>):
      %clean = math.tanh %now : tensor<1x5xf32>
      sampler.yield %clean : tensor<1x5xf32>
    }
    sampler.yield %end : tensor<1x5xf32>
  }
  return %y : tensor<3x1x5xf32>
}

// -----

// CHECK-LABEL: func @guidance_is_one_batch(
// CHECK: graph.matmul {{.*}} : (tensor<6x5xf32>, tensor<5x5xf32>) -> tensor<6x5xf32>
// CHECK-NOT: graph.matmul
func.func @guidance_is_one_batch(%u: tensor<3x5xf32>, %c: tensor<3x5xf32>, %w: tensor<5x5xf32>,
                                 %scale: tensor<f32>) -> tensor<3x5xf32> {
  %y = sampler.guidance (%u), (%c) scale %scale
      : (tensor<3x5xf32>), (tensor<3x5xf32>), tensor<f32> -> tensor<3x5xf32> {
  ^bb0(%prompt: tensor<3x5xf32>):
    %m = graph.matmul %prompt, %w : (tensor<3x5xf32>, tensor<5x5xf32>) -> tensor<3x5xf32>
    sampler.yield %m : tensor<3x5xf32>
  }
  return %y : tensor<3x5xf32>
}

// -----

dist.mesh @mesh = <["cfg" = 3]>
func.func @three_ranks_for_two_branches(%x: tensor<3xf32>, %scale: tensor<f32>) -> tensor<3xf32> {
  // expected-error @+1 {{guidance has two branches, but mesh axis "cfg" has 3 ranks}}
  %y = sampler.guidance (%x), (%x) scale %scale over "cfg"
      : (tensor<3xf32>), (tensor<3xf32>), tensor<f32> -> tensor<3xf32> {
  ^bb0(%prompt: tensor<3xf32>):
    sampler.yield %prompt : tensor<3xf32>
  }
  return %y : tensor<3xf32>
}

// -----

dist.mesh @mesh = <["h" = 2]>
func.func @unknown_axis() -> tensor<3xi64> {
  // expected-error @+1 {{unknown mesh axis "dp": the program declares ["h"]}}
  %y = sampler.map () over ["dp"] : () -> tensor<3xi64> {
  ^bb0(%index: tensor<i64>):
    sampler.yield %index : tensor<i64>
  }
  return %y : tensor<3xi64>
}

// -----

dist.mesh @mesh = <["dp" = 2]>
func.func @axis_splits_twice(%x: tensor<3x5xf32>) -> tensor<3x5xf32> {
  %y = sampler.map (%x) over ["dp"] : (tensor<3x5xf32>) -> tensor<3x5xf32> {
  ^bb0(%index: tensor<i64>, %one: tensor<5xf32>):
    // expected-error @+1 {{mesh axis "dp" cannot split this value}}
    %split = dist.constrain %one : tensor<5xf32> to #dist.layout<@mesh, [{"dp"}]>
    sampler.yield %split : tensor<5xf32>
  }
  return %y : tensor<3x5xf32>
}

// -----

func.func @times_differ(%x: tensor<3x4xf32>) -> tensor<3x1xf32> {
  %y = sampler.map (%x) : (tensor<3x4xf32>) -> tensor<3x1xf32> {
  ^bb0(%index: tensor<i64>, %own: tensor<4xf32>):
    %times = sampler.given_times %own : tensor<4xf32>
    // expected-error @+1 {{the examples of a map share their times}}
    %t = sampler.first_time %times : tensor<1xf32>
    sampler.yield %t : tensor<1xf32>
  }
  return %y : tensor<3x1xf32>
}
