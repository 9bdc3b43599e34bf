// RUN: suffuse-opt %s --split-input-file --suffuse-expand --verify-diagnostics

func.func @other_shape(%first: tensor<4xf32>, %x: tensor<5xf32>) -> tensor<5xf32> {
  %state = sampler.state %first : tensor<4xf32>
  // expected-error @below {{a state keeps its shape and its type, but this one is 'tensor<5xf32>' here, and was 'tensor<4xf32>'}}
  sampler.write %x into %state : tensor<5xf32>
  return %x : tensor<5xf32>
}

// -----

func.func @read_outside_a_map(%first: tensor<5xf32>, %x: tensor<3x5xf32>) -> tensor<5xf32> {
  %state = sampler.state %first : tensor<5xf32>
  %y = sampler.map (%x) : (tensor<3x5xf32>) -> tensor<3x5xf32> {
  ^bb0(%index: tensor<i64>, %row: tensor<5xf32>):
    sampler.write %row into %state : tensor<5xf32>
    sampler.yield %row : tensor<5xf32>
  }
  // expected-error @below {{each example of a map has its own state}}
  %last = sampler.read %state : tensor<5xf32>
  return %last : tensor<5xf32>
}

// -----

func.func @named_in_a_map(%x: tensor<3x5xf32>) -> tensor<3x5xf32> {
  %y = sampler.map (%x) : (tensor<3x5xf32>) -> tensor<3x5xf32> {
  ^bb0(%index: tensor<i64>, %row: tensor<5xf32>):
    // expected-error @below {{must be declared directly in the entry function}}
    %state = sampler.state "last" %row : tensor<5xf32>
    sampler.yield %row : tensor<5xf32>
  }
  return %y : tensor<3x5xf32>
}

// -----

func.func @step_without_a_loop() -> tensor<i64> {
  // expected-error @below {{there is no step outside a sampling loop}}
  %index, %count = sampler.step : tensor<i64>, tensor<i64>
  return %index : tensor<i64>
}

// -----

func.func @a_predicate_for_each_row(%flags: tensor<3xi1>) -> tensor<3xi1> {
  // expected-error @below {{must be 0D tensor of 1-bit signless integer}}
  graph.if %flags : tensor<3xi1> {
    graph.yield
  } else {
    graph.yield
  }
  return %flags : tensor<3xi1>
}

// -----

// expected-error @below {{graph.state is the compiler's to set}}
func.func @marked_by_hand(%x: tensor<5xf32> {graph.state = "x"}) -> tensor<5xf32> {
  return %x : tensor<5xf32>
}
