// RUN: suffuse-opt %s --split-input-file --verify-diagnostics

func.func @weight_without_name() {
  // expected-error @+1 {{needs a name}}
  %y = graph.weight "" : tensor<3xf32>
  return
}

// -----

func.func @iota_lacks_a_stride() {
  // expected-error @+1 {{expects 2 entries in strides, but got [1]}}
  %y = graph.iota strides [1] : tensor<3x5xi64>
  return
}

// -----

func.func @reshape_loses_elements(%x: tensor<3x5xf32>) {
  // expected-error @+1 {{cannot turn 15 elements into 14}}
  %y = graph.reshape %x : tensor<3x5xf32> -> tensor<14xf32>
  return
}

// -----

func.func @transpose_past_the_rank(%x: tensor<3x5xf32>) {
  // expected-error @+1 {{expects dims to lie between 0 and 1, but got [0, 2]}}
  %y = graph.transpose %x dims [0, 2] : tensor<3x5xf32> -> tensor<3x5xf32>
  return
}

// -----

func.func @transpose_repeats_a_dimension(%x: tensor<3x5xf32>) {
  // expected-error @+1 {{expects a permutation, but got [0, 0]}}
  %y = graph.transpose %x dims [0, 0] : tensor<3x5xf32> -> tensor<3x3xf32>
  return
}

// -----

func.func @transpose_keeps_the_shape(%x: tensor<3x5xf32>) {
  // expected-error @+1 {{expects its result to have shape [5, 3], but it has [3, 5]}}
  %y = graph.transpose %x dims [1, 0] : tensor<3x5xf32> -> tensor<3x5xf32>
  return
}

// -----

func.func @broadcast_transposes(%x: tensor<3x5xf32>) {
  // expected-error @+1 {{expects dims to ascend, but got [1, 0]}}
  %y = graph.broadcast %x dims [1, 0] : tensor<3x5xf32> -> tensor<5x3xf32>
  return
}

// -----

func.func @broadcast_stretches_three(%x: tensor<3x5xf32>) {
  // expected-error @+1 {{cannot stretch an extent of 3 to 6}}
  %y = graph.broadcast %x dims [0, 1] : tensor<3x5xf32> -> tensor<6x5xf32>
  return
}

// -----

func.func @slice_drops_a_dimension(%x: tensor<3x5xf32>) {
  // expected-error @+1 {{cannot change the rank from 2 to 1}}
  %y = graph.slice %x start [0] step [1] : tensor<3x5xf32> -> tensor<3xf32>
  return
}

// -----

func.func @slice_starts_before_zero(%x: tensor<3x5xf32>) {
  // expected-error @+1 {{expects start to lie between 0 and}}
  %y = graph.slice %x start [-1, 0] step [1, 1] : tensor<3x5xf32> -> tensor<3x5xf32>
  return
}

// -----

func.func @slice_stands_still(%x: tensor<3x5xf32>) {
  // expected-error @+1 {{expects step to lie between 1 and}}
  %y = graph.slice %x start [0, 0] step [1, 0] : tensor<3x5xf32> -> tensor<3x5xf32>
  return
}

// -----

func.func @slice_runs_off_the_end(%x: tensor<3x5xf32>) {
  // expected-error @+1 {{reads index 5 of dimension 1, whose extent is 5}}
  %y = graph.slice %x start [0, 1] step [1, 2] : tensor<3x5xf32> -> tensor<3x3xf32>
  return
}

// -----

func.func @resize_adds_a_dimension(%x: tensor<3x5xf32>) {
  // expected-error @+1 {{cannot change the rank from 2 to 3}}
  %y = graph.resize nearest %x : tensor<3x5xf32> -> tensor<1x3x5xf32>
  return
}

// -----

func.func @resize_divides_by_zero(%x: tensor<3x5xf32>) {
  // expected-error @+1 {{expects denominators to lie between 1 and}}
  %y = graph.resize nearest %x by [1, 1] over [1, 0] phase [0, 0] : tensor<3x5xf32> -> tensor<3x5xf32>
  return
}

// -----

func.func @resize_runs_off_the_end(%x: tensor<3x5xf32>) {
  // expected-error @+1 {{reads index 3 of dimension 0, whose extent is 3}}
  %y = graph.resize nearest %x by [1, 1] over [2, 1] phase [1, 0] : tensor<3x5xf32> -> tensor<6x5xf32>
  return
}

// -----

func.func @concat_past_the_rank(%x: tensor<3xf32>, %w: tensor<5xf32>) {
  // expected-error @+1 {{has no dimension 1}}
  %y = graph.concat %x, %w dim 1 : (tensor<3xf32>, tensor<5xf32>) -> tensor<8xf32>
  return
}

// -----

func.func @concat_of_unequal_rows(%x: tensor<3x5xf32>, %w: tensor<3x4xf32>) {
  // expected-error @+1 {{expects its input to have shape [3, 5], but it has [3, 4]}}
  %y = graph.concat %x, %w dim 0 : (tensor<3x5xf32>, tensor<3x4xf32>) -> tensor<6x5xf32>
  return
}

// -----

func.func @concat_miscounts(%x: tensor<3xf32>, %w: tensor<5xf32>) {
  // expected-error @+1 {{expects its result to have shape [8], but it has [7]}}
  %y = graph.concat %x, %w dim 0 : (tensor<3xf32>, tensor<5xf32>) -> tensor<7xf32>
  return
}

// -----

func.func @mean_of_integers(%x: tensor<3xi32>) {
  // expected-error @+1 {{cannot take the mean of 'i32'; cast it first}}
  %y = graph.reduce mean %x dims [0] : tensor<3xi32> -> tensor<i32>
  return
}

// -----

func.func @sum_of_bools(%x: tensor<3xi1>) {
  // expected-error @+1 {{cannot take the sum of 'i1'; cast it first}}
  %y = graph.reduce sum %x dims [0] : tensor<3xi1> -> tensor<i1>
  return
}

// -----

func.func @moments_that_are_not_triples(%x: tensor<3x5xf64>) {
  // expected-error @+1 {{merges f64 triples, kept along the last dimension}}
  %y = graph.reduce moments %x dims [0] : tensor<3x5xf64> -> tensor<5xf64>
  return
}

// -----

func.func @reduce_keeps_its_dimension(%x: tensor<3x5xf32>) {
  // expected-error @+1 {{expects its result to have shape [3], but it has [3, 1]}}
  %y = graph.reduce sum %x dims [1] : tensor<3x5xf32> -> tensor<3x1xf32>
  return
}

// -----

func.func @moments_lack_a_triple(%x: tensor<3x5xf32>) {
  // expected-error @+1 {{expects its result to have shape [3, 3], but it has [3]}}
  %y = graph.moments layer 1 %x : tensor<3x5xf32> -> tensor<3xf64>
  return
}

// -----

func.func @norm_past_the_rank(%x: tensor<3x5xf32>) {
  // expected-error @+1 {{cannot normalise the last 3 dimensions of [3, 5]}}
  %y = graph.norm layer 3 %x eps 0.0 : (tensor<3x5xf32>) -> tensor<3x5xf32>
  return
}

// -----

func.func @groups_do_not_divide(%x: tensor<3x5xf32>) {
  // expected-error @+1 {{cannot divide dimension 1 of [3, 5] into 2 groups}}
  %y = graph.norm group 2 %x eps 0.0 : (tensor<3x5xf32>) -> tensor<3x5xf32>
  return
}

// -----

func.func @negative_eps(%x: tensor<3x5xf32>) {
  // expected-error @+1 {{expects a finite eps that is not negative}}
  %y = graph.norm rms 1 %x eps -1.0 : (tensor<3x5xf32>) -> tensor<3x5xf32>
  return
}

// -----

func.func @norm_mixes_types(%x: tensor<3x5xf32>, %w: tensor<5xf16>) {
  // expected-error @+1 {{mixes 'f32' and 'f16'}}
  %y = graph.norm rms 1 %x weight %w eps 0.0 : (tensor<3x5xf32>, tensor<5xf16>) -> tensor<3x5xf32>
  return
}

// -----

func.func @norm_weight_of_the_wrong_dimension(%x: tensor<3x5xf32>, %w: tensor<3xf32>) {
  // expected-error @+1 {{expects its weight to have shape [5], but it has [3]}}
  %y = graph.norm rms 1 %x weight %w eps 0.0 : (tensor<3x5xf32>, tensor<3xf32>) -> tensor<3x5xf32>
  return
}

// -----

func.func @norm_bias_for_each_group(%x: tensor<3x6xf32>, %w: tensor<2xf32>) {
  // expected-error @+1 {{expects its bias to have shape [6], but it has [2]}}
  %y = graph.norm group 2 %x bias %w eps 0.0 : (tensor<3x6xf32>, tensor<2xf32>) -> tensor<3x6xf32>
  return
}

// -----

func.func @norm_moments_of_columns(%x: tensor<2x5xf32>, %w: tensor<5x3xf64>) {
  // expected-error @+1 {{expects its moments to have shape [2, 3], but it has [5, 3]}}
  %y = graph.norm layer 1 %x moments %w eps 0.0 : (tensor<2x5xf32>, tensor<5x3xf64>) -> tensor<2x5xf32>
  return
}

// -----

func.func @matmul_of_unequal_depths(%x: tensor<3x5xf32>, %w: tensor<4x7xf32>) {
  // expected-error @+1 {{cannot multiply [3, 5] by [4, 7]}}
  %y = graph.matmul %x, %w : (tensor<3x5xf32>, tensor<4x7xf32>) -> tensor<3x7xf32>
  return
}

// -----

func.func @matmul_of_unequal_batches(%x: tensor<2x3x5xf32>, %w: tensor<1x5x7xf32>) {
  // expected-error @+1 {{cannot multiply [2, 3, 5] by [1, 5, 7]}}
  %y = graph.matmul %x, %w : (tensor<2x3x5xf32>, tensor<1x5x7xf32>) -> tensor<2x3x7xf32>
  return
}

// -----

func.func @conv_of_a_matrix(%x: tensor<3x5xf32>, %w: tensor<2x5xf32>) {
  // expected-error @+1 {{expects an input and a filter of equal rank 3, 4 or 5}}
  %y = graph.conv %x, %w : (tensor<3x5xf32>, tensor<2x5xf32>) -> tensor<3x2xf32>
  return
}

// -----

func.func @conv_groups_do_not_divide(%x: tensor<1x5x7xf32>, %w: tensor<4x2x3xf32>) {
  // expected-error @+1 {{cannot apply a filter of shape [4, 2, 3] to 5 channels}}
  %y = graph.conv %x, %w : (tensor<1x5x7xf32>, tensor<4x2x3xf32>) -> tensor<1x4x5xf32>
  return
}

// -----

func.func @conv_stride_of_zero(%x: tensor<1x2x7xf32>, %w: tensor<4x2x3xf32>) {
  // expected-error @+1 {{expects stride to lie between 1 and}}
  %y = graph.conv %x, %w stride [0] : (tensor<1x2x7xf32>, tensor<4x2x3xf32>) -> tensor<1x4x5xf32>
  return
}

// -----

func.func @conv_negative_padding(%x: tensor<1x2x7xf32>, %w: tensor<4x2x3xf32>) {
  // expected-error @+1 {{expects pad to lie between 0 and}}
  %y = graph.conv %x, %w pad [-1] [0] : (tensor<1x2x7xf32>, tensor<4x2x3xf32>) -> tensor<1x4x4xf32>
  return
}

// -----

func.func @conv_filter_too_wide(%x: tensor<1x2x7xf32>, %w: tensor<4x2x3xf32>) {
  // expected-error @+1 {{has a filter that spans 9 elements of a dimension with 7}}
  %y = graph.conv %x, %w dilation [4] : (tensor<1x2x7xf32>, tensor<4x2x3xf32>) -> tensor<1x4x1xf32>
  return
}

// -----

func.func @conv_bias_for_each_input(%x: tensor<1x2x7xf32>, %w: tensor<4x2x3xf32>, %b: tensor<2xf32>) {
  // expected-error @+1 {{expects its bias to have shape [4], but it has [2]}}
  %y = graph.conv %x, %w bias %b : (tensor<1x2x7xf32>, tensor<4x2x3xf32>, tensor<2xf32>) -> tensor<1x4x5xf32>
  return
}

// -----

func.func @table_without_steps() {
  // expected-error @+1 {{needs at least one step, but got 0}}
  %table = graph.table steps 0 {
  ^bb0(%i: i64, %n: i64):
    %c = arith.constant 1.0 : f64
    graph.yield %c : f64
  }
  return
}

// -----

func.func @table_lacks_the_step_count() {
  // expected-error @+1 {{expects its body to take ('i64', 'i64')}}
  %table = graph.table steps 3 {
  ^bb0(%i: i64):
    %c = arith.constant 1.0 : f64
    graph.yield %c : f64
  }
  return
}

// -----

func.func @table_of_f32() {
  // expected-error @+1 {{expects its region to yield ('f64')}}
  %table = graph.table steps 3 {
  ^bb0(%i: i64, %n: i64):
    %c = arith.constant 1.0 : f32
    graph.yield %c : f32
  }
  return
}

// -----

func.func @table_from_an_argument(%table: !graph.table) {
  // expected-error @+1 {{needs its table straight from a 'graph.table'}}
  %y = graph.first_rows %table : tensor<1x1xf64>
  return
}

// -----

func.func @row_too_long() {
  %table = graph.table steps 3 {
  ^bb0(%i: i64, %n: i64):
    %c = arith.constant 1.0 : f64
    graph.yield %c : f64
  }
  // expected-error @+1 {{expects a row of 1 f64 coefficients}}
  %y = graph.first_rows %table : tensor<1x2xf64>
  return
}

// -----

func.func @loop_drops_what_it_carries(%x: tensor<3x5xf32>) {
  %table = graph.table steps 3 {
  ^bb0(%i: i64, %n: i64):
    %c = arith.constant 1.0 : f64
    graph.yield %c : f64
  }
  // expected-error @+1 {{expects to take, carry and return the same types}}
  graph.loop %table(%x) : (tensor<3x5xf32>) -> () {
  ^bb0(%row: tensor<1xf64>):
    graph.yield
  }
  return
}

// -----

func.func @runs_do_not_divide_the_piece(%x: tensor<7x5xf32>, %first: tensor<i64>) {
  // expected-error @+1 {{cannot fit 'tensor<3x5xf32>' to runs of 4 rows}}
  %y = graph.take_rows %x from %first run 4 : (tensor<7x5xf32>, tensor<i64>) -> tensor<3x5xf32>
  return
}

// -----

func.func @rows_put_outside_a_loop(%x: tensor<7xf32>) {
  // expected-error @+1 {{must stand in a loop whose row has column 0}}
  %y = graph.put_rows %x, %x column 0 run 7 : (tensor<7xf32>, tensor<7xf32>) -> tensor<7xf32>
  return
}

// -----

func.func @check_shows_too_little(%ok: tensor<3xi1>, %x: tensor<3xf64>) {
  // expected-error @+1 {{in its message for each of 1 values}}
  graph.check %ok else "{} is below {}" (%x) : tensor<3xi1>, tensor<3xf64>
  return
}

// -----

func.func @check_shows_another_shape(%ok: tensor<3xi1>, %x: tensor<2xf64>) {
  // expected-error @+1 {{expects operands of one shape}}
  graph.check %ok else "{} is bad" (%x) : tensor<3xi1>, tensor<2xf64>
  return
}

// -----

func.func @branch_outside_a_loop() {
  // expected-error @+1 {{must stand in a loop whose row has column 0}}
  graph.if column 0 else_steps 1 {
    graph.yield
  } else {
    graph.yield
  }
  return
}

// -----

func.func @reverse_of_a_missing_dimension(%x: tensor<3xf32>) {
  // expected-error @+1 {{expects dims to lie between 0 and 0}}
  %y = graph.reverse %x dims [1] : tensor<3xf32>
  return
}

// -----

func.func @gather_along_a_missing_dimension(%x: tensor<3xf32>, %i: tensor<2xi64>) {
  // expected-error @+1 {{has no dimension 1}}
  %y = graph.gather %x, %i dim 1 : (tensor<3xf32>, tensor<2xi64>) -> tensor<2xf32>
  return
}

// -----

func.func @gather_of_another_shape(%x: tensor<3xf32>, %i: tensor<2xi64>) {
  // expected-error @+1 {{expects its result to have shape [2]}}
  %y = graph.gather %x, %i dim 0 : (tensor<3xf32>, tensor<2xi64>) -> tensor<3xf32>
  return
}

// -----

func.func @attention_without_heads(%q: tensor<1x4x5x8xf32>, %k: tensor<1x7x8xf32>) {
  // expected-error @+1 {{expects tensors of rank 4}}
  %y = graph.attention %q, %k, %k scale 1.0 : (tensor<1x4x5x8xf32>, tensor<1x7x8xf32>, tensor<1x7x8xf32>) -> tensor<1x4x5x8xf32>
  return
}

// -----

func.func @attention_with_unshareable_heads(%q: tensor<1x4x5x8xf32>, %k: tensor<1x3x7x8xf32>) {
  // expected-error @+1 {{cannot share 3 key heads among 4}}
  %y = graph.attention %q, %k, %k scale 1.0 : (tensor<1x4x5x8xf32>, tensor<1x3x7x8xf32>, tensor<1x3x7x8xf32>) -> tensor<1x4x5x8xf32>
  return
}

// -----

func.func @attention_too_deep(%q: tensor<1x4x5x8xf32>, %k: tensor<1x4x7x4097xf32>) {
  // expected-error @+1 {{takes a depth of at most 4096}}
  %y = graph.attention %q, %k, %k scale 1.0 : (tensor<1x4x5x8xf32>, tensor<1x4x7x4097xf32>, tensor<1x4x7x4097xf32>) -> tensor<1x4x5x8xf32>
  return
}

// -----

func.func @attention_with_keys_of_another_depth(%q: tensor<1x4x5x8xf32>, %k: tensor<1x4x7x9xf32>) {
  // expected-error @+1 {{expects its key to have shape [1, 4, 7, 8]}}
  %y = graph.attention %q, %k, %k scale 1.0 : (tensor<1x4x5x8xf32>, tensor<1x4x7x9xf32>, tensor<1x4x7x9xf32>) -> tensor<1x4x5x8xf32>
  return
}

// -----

func.func @attention_with_a_mask_of_another_type(%q: tensor<1x4x5x8xf32>, %k: tensor<1x4x5x8xf32>, %m: tensor<1x1x5x5xf16>) {
  // expected-error @+1 {{mixes 'f32' and 'f16'}}
  %y = graph.attention %q, %k, %k mask %m scale 1.0 : (tensor<1x4x5x8xf32>, tensor<1x4x5x8xf32>, tensor<1x4x5x8xf32>, tensor<1x1x5x5xf16>) -> tensor<1x4x5x8xf32>
  return
}

// -----

func.func @attention_with_a_short_mask(%q: tensor<1x4x5x8xf32>, %k: tensor<1x4x5x8xf32>, %m: tensor<1x1x5x4xf32>) {
  // expected-error @+1 {{expects its mask to have shape [1, 1, 5, 5]}}
  %y = graph.attention %q, %k, %k mask %m scale 1.0 : (tensor<1x4x5x8xf32>, tensor<1x4x5x8xf32>, tensor<1x4x5x8xf32>, tensor<1x1x5x4xf32>) -> tensor<1x4x5x8xf32>
  return
}

// -----

!x = tensor<1x4x5x8xbf16>
func.func @attention_with_a_narrow_state(%q: !x) {
  // expected-error @+1 {{keeps its state in f32, not in 'bf16'}}
  %y = graph.attention unfinished %q, %q, %q scale 1.0 : (!x, !x, !x) -> tensor<1x4x5x10xbf16>
  return
}

// -----

!x = tensor<1x4x5x8xf32>
func.func @unfinished_attention_without_room_for_its_state(%q: !x) {
  // expected-error @+1 {{expects its result to have shape [1, 4, 5, 10]}}
  %y = graph.attention unfinished %q, %q, %q scale 1.0 : (!x, !x, !x) -> !x
  return
}

// -----

!x = tensor<1x4x5x8xf32>
func.func @attention_after_a_finished_one(%q: !x) {
  // expected-error @+1 {{expects its state to have shape [1, 4, 5, 10]}}
  %y = graph.attention %q, %q, %q after %q scale 1.0 : (!x, !x, !x, !x) -> !x
  return
}

// -----

!x = tensor<1x4x5x8xbf16>
func.func @finished_attention_that_stays_wide(%q: !x) {
  // expected-error @+1 {{mixes 'bf16' and 'f32'}}
  %y = graph.attention %q, %q, %q scale 1.0 : (!x, !x, !x) -> tensor<1x4x5x8xf32>
  return
}

// -----

func.func @gather_along_with_other_columns(%x: tensor<5x3xf32>, %i: tensor<2x4xi64>) {
  // expected-error @+1 {{indices}}
  %y = graph.gather along %x, %i dim 0 : (tensor<5x3xf32>, tensor<2x4xi64>) -> tensor<2x4xf32>
  return
}

// -----

func.func @scatter_lacks_the_dimension(%x: tensor<5xf32>, %i: tensor<5xi64>) {
  // expected-error @+1 {{has no dimension 1}}
  %y = graph.scatter sum %x, %i, %x dim 1 : (tensor<5xf32>, tensor<5xi64>, tensor<5xf32>) -> tensor<5xf32>
  return
}

// -----

func.func @scatter_lacks_an_index(%x: tensor<5xf32>, %i: tensor<4xi64>) {
  // expected-error @+1 {{indices}}
  %y = graph.scatter sum %x, %i, %x dim 0 : (tensor<5xf32>, tensor<4xi64>, tensor<5xf32>) -> tensor<5xf32>
  return
}

// -----

func.func @scatter_adds_bools(%x: tensor<5xi1>, %i: tensor<5xi64>) {
  // expected-error @+1 {{can only replace bools}}
  %y = graph.scatter sum %x, %i, %x dim 0 : (tensor<5xi1>, tensor<5xi64>, tensor<5xi1>) -> tensor<5xi1>
  return
}

// -----

func.func @matmul_narrows(%x: tensor<3x3xf32>) {
  // expected-error @+1 {{cannot give 'bf16' from 'f32'}}
  %y = graph.matmul %x, %x : (tensor<3x3xf32>, tensor<3x3xf32>) -> tensor<3x3xbf16>
  return
}
