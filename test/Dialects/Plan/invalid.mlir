// RUN: suffuse-opt %s --split-input-file --verify-diagnostics

// expected-error @+1 {{expects positive extents}}
plan.kernel @empty_space parallel [7, 0] swept [] {
  plan.yield
}

// -----

// expected-error @+1 {{has no dimension along which memory is contiguous}}
plan.kernel @rowwise_without_rows parallel [7] swept [] rowwise {
  plan.yield
}

// -----

plan.kernel @sweep_yields_no_term parallel [7] swept [5] {
  // expected-error @+1 {{expects to yield one term for each result}}
  %sum = plan.sweep (sum f32) {
    plan.yield
  }
  plan.yield
}

// -----

plan.kernel @sweep_takes_a_mean parallel [7] swept [5] {
  %one = arith.constant 1.0 : f32
  // expected-error @+1 {{reduces only by sum, max or min}}
  %mean = plan.sweep (mean f32) {
    plan.yield %one : f32
  }
  plan.yield
}

// -----

func.func @index_outside_a_kernel() {
  // expected-error @+1 {{must stand inside a kernel}}
  %i = plan.index [(d0) -> (d0)]
  return
}

// -----

plan.kernel @position_of_two_expressions parallel [7] swept [] {
  // expected-error @+1 {{expects one expression, with no symbols}}
  %i = plan.index [(d0) -> (d0, d0)]
  plan.yield
}

// -----

plan.kernel @swept_dimension_outside_a_sweep parallel [7] swept [5] {
  // expected-error @+1 {{uses d1, which has no value here}}
  %i = plan.index [(d0, d1) -> (d1)]
  plan.yield
}

// -----

func.func @alias_runs_off_the_end(%x: tensor<7xf32>) {
  // expected-error @+1 {{reaches outside its input}}
  %y = plan.alias %x at 3 : tensor<7xf32> -> tensor<5xf32>
  return
}

// -----

func.func @port_without_a_source() {
  // expected-error @+1 {{names a source exactly if it is a port or a constant}}
  %y = plan.buffer port at 0 : memref<7xf32>
  return
}

// -----

func.func @wait_before_start() {
  // expected-error @+1 {{waits for @route, which this block has not started}}
  plan.wait @route
  plan.start @route
  return
}

// -----

func.func @dispatch_of_no_kernel() {
  // expected-error @+1 {{expects @kernel to be a kernel}}
  %y = plan.dispatch @kernel() : () -> tensor<7xf32>
  return
}

// -----

plan.kernel @kernel parallel [7] swept [] {
^bb0(%out: memref<7xf32>):
  plan.yield
}
func.func @launch_on_a_short_buffer(%x: memref<5xf32>) {
  // expected-error @+1 {{passes ('memref<5xf32>'), which @kernel does not take}}
  plan.launch @kernel(%x) : memref<5xf32>
  return
}

// -----

plan.kernel @kernel parallel [7] swept [] {
^bb0(%out: memref<7xf32>):
  plan.yield
}
func.func @launch_with_a_missing_gapped_kernel(%x: memref<7xf32>) {
  // expected-error @+1 {{expects @missing to be a kernel}}
  plan.launch @kernel(%x) gapped @missing : memref<7xf32>
  return
}

// -----

plan.kernel @product_of_two_dims parallel [7, 4] swept [] {
^bb0(%filter: memref<12xf32>):
  // expected-error @+1 {{must begin a kernel of five parallel dimensions}}
  %y = plan.multiply packed %filter : memref<12xf32> attributes {packed,
      phase = array<i64: 0, 0, 0>, input_extents = array<i64: 1, 1, 1, 7, 3>, chunk = 3,
      window = array<i64: 1, 1, 1>, strides = array<i64: 1, 1, 1>, dilations = array<i64: 1, 1, 1>,
      pad_low = array<i64: 0, 0, 0>, tile = array<i64: 1, 7, 4>, registers = array<i64: 7, 4>} {
    %x = arith.constant 1.0 : f32
    plan.yield %x : f32
  }
  plan.yield
}

// -----

plan.kernel @short_tile parallel [1, 1, 1, 7, 4] swept [] {
^bb0(%filter: memref<12xf32>):
  // expected-error @+1 {{has a list of the wrong length}}
  %y = plan.multiply packed %filter : memref<12xf32> attributes {packed,
      phase = array<i64: 0, 0, 0>, input_extents = array<i64: 1, 1, 1, 7, 3>, chunk = 3,
      window = array<i64: 1, 1, 1>, strides = array<i64: 1, 1, 1>, dilations = array<i64: 1, 1, 1>,
      pad_low = array<i64: 0, 0, 0>, tile = array<i64: 7, 4>, registers = array<i64: 7, 4>} {
    %x = arith.constant 1.0 : f32
    plan.yield %x : f32
  }
  plan.yield
}

// -----

plan.kernel @ragged_tile parallel [1, 1, 1, 7, 4] swept [] {
^bb0(%filter: memref<12xf32>):
  // expected-error @+1 {{expects the registers to divide the tile}}
  %y = plan.multiply packed %filter : memref<12xf32> attributes {packed,
      phase = array<i64: 0, 0, 0>, input_extents = array<i64: 1, 1, 1, 7, 3>, chunk = 3,
      window = array<i64: 1, 1, 1>, strides = array<i64: 1, 1, 1>, dilations = array<i64: 1, 1, 1>,
      pad_low = array<i64: 0, 0, 0>, tile = array<i64: 1, 8, 4>, registers = array<i64: 7, 4>} {
    %x = arith.constant 1.0 : f32
    plan.yield %x : f32
  }
  plan.yield
}

// -----

plan.kernel @no_filter parallel [1, 1, 1, 7, 4] swept [] {
  // expected-error @+1 {{needs the filter in each form that it reads}}
  %y = plan.multiply attributes {phase = array<i64: 0, 0, 0>, input_extents = array<i64: 1, 1, 1, 7, 3>,
      chunk = 3, window = array<i64: 1, 1, 1>, strides = array<i64: 1, 1, 1>, dilations = array<i64: 1, 1, 1>,
      pad_low = array<i64: 0, 0, 0>, tile = array<i64: 1, 7, 4>, registers = array<i64: 7, 4>} {
    %x = arith.constant 1.0 : f32
    plan.yield %x : f32
  }
  plan.yield
}

// -----

func.func @unknown_call() {
  %a = plan.buffer arena at 0 : memref<1x2x2xf32>
  // expected-error @below {{has the unknown kind "sort"}}
  plan.call "sort"(%a) into %a : (memref<1x2x2xf32>) -> memref<1x2x2xf32>
  return
}

// -----

func.func @call_parameter_that_is_no_array() {
  %a = plan.buffer arena at 0 : memref<1x2x2xf32>
  // expected-error @below {{expects an array<i64> for "strides"}}
  plan.call "conv"(%a) into %a with {strides = 1} : (memref<1x2x2xf32>) -> memref<1x2x2xf32>
  return
}

// -----

func.func @part_outside_its_join(%x: tensor<4xf32>) {
  %part = arith.negf %x : tensor<4xf32>
  // expected-error @below {{has a part that reaches outside its result}}
  %0 = plan.join %part at [1] : (tensor<4xf32>) -> tensor<4xf32>
  return
}

// -----

func.func @join_without_offsets(%x: tensor<4xf32>) {
  // expected-error @below {{expects an offset for each part}}
  %0 = plan.join %x at [] : (tensor<4xf32>) -> tensor<4xf32>
  return
}

// -----

func.func @join_of_an_argument(%x: tensor<4xf32>) {
  // expected-error @below {{expects parts that are computed for it alone}}
  %0 = plan.join %x at [0] : (tensor<4xf32>) -> tensor<4xf32>
  return
}

// -----

func.func @join_with_a_hole(%x: tensor<4xf32>) {
  %part = arith.negf %x : tensor<4xf32>
  // expected-error @below {{expects its parts to fill its result}}
  %0 = plan.join %part at [0] : (tensor<4xf32>) -> tensor<8xf32>
  return
}

// -----

!t = tensor<2x2xf32>
func.func @group_with_one_bias(%x: !t, %bias: tensor<2xf32>) {
  // expected-error @below {{and a bias for each or for none}}
  %0:2 = plan.linear_group %x [%x, %x] plus [%bias] : (!t, !t, !t, tensor<2xf32>) -> (!t, !t)
  return
}

// -----

plan.kernel @five_points parallel [1, 1, 3, 3, 4] swept [] {
^bb0(%filter: memref<12xf32>):
  // expected-error @+1 {{expects 4 points for 3 taps, or 6 for 2 or 3}}
  %y = plan.multiply packed %filter : memref<12xf32> attributes {packed, winograd = 5,
      phase = array<i64: 0, 0, 0>, input_extents = array<i64: 1, 1, 5, 5, 3>, chunk = 3,
      window = array<i64: 1, 3, 3>, strides = array<i64: 1, 1, 1>, dilations = array<i64: 1, 1, 1>,
      pad_low = array<i64: 0, 0, 0>, tile = array<i64: 3, 3, 4>, registers = array<i64: 1, 4>} {
    %x = arith.constant 1.0 : f32
    plan.yield %x : f32
  }
  plan.yield
}

// -----

plan.kernel @narrow_and_packed parallel [1, 1, 1, 7, 4] swept [] {
^bb0(%filter: memref<16xf32>):
  // expected-error @+1 {{has narrow factors only in a plain filter of one tap}}
  %y = plan.multiply packed %filter : memref<16xf32> attributes {packed, factor_type = bf16,
      phase = array<i64: 0, 0, 0>, input_extents = array<i64: 1, 1, 1, 7, 4>, chunk = 4,
      window = array<i64: 1, 1, 1>, strides = array<i64: 1, 1, 1>, dilations = array<i64: 1, 1, 1>,
      pad_low = array<i64: 0, 0, 0>, tile = array<i64: 1, 7, 4>, registers = array<i64: 7, 4>} {
    %x = arith.constant 1.0 : f32
    plan.yield %x : f32
  }
  plan.yield
}

// -----

plan.kernel @sums_without_tiles parallel [7] swept [] {
^bb0(%totals: memref<1xf64>):
  %one = arith.constant 1.0 : f64
  // expected-error @+1 {{sums only the f64 values of a product's epilogue}}
  plan.store sums %one, %totals [() -> (0)] : memref<1xf64>
  plan.yield
}
