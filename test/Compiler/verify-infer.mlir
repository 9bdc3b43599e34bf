// RUN: suffuse-opt %s --split-input-file --verify-diagnostics --suffuse-verify="after=infer"

!terms = tensor<7xf32, #dist.layout<@mesh, [{}], partial = sum {"h"}>>
dist.mesh @mesh = <["h" = 3]>
func.func @exp_of_a_partial(%x: !terms) {
  // expected-error @+1 {{consumes a partial value; reduce it first}}
  %y = math.exp %x : !terms
  return
}

// -----

!terms = tensor<7xf32, #dist.layout<@mesh, [{}], partial = sum {"h"}>>
dist.mesh @mesh = <["h" = 3]>
func.func @partial_returned(%x: !terms) -> !terms {
  // expected-error @+1 {{returns a partial value}}
  return %x : !terms
}

// -----

dist.mesh @mesh = <["h" = 3]>
func.func @no_layout(%x: tensor<7xf32>) {
  // expected-error @+1 {{has a tensor with no layout}}
  %y = math.exp %x : tensor<7xf32>
  return
}

// -----

!rows = tensor<7x5xf32, #dist.layout<@mesh, [{"h"}, {}]>>
!whole = tensor<5xf32, #dist.layout<@mesh, [{}]>>
dist.mesh @mesh = <["h" = 3]>
func.func @sum_of_shards_is_not_whole(%x: !rows) {
  // expected-error @+1 {{breaks its rule: result 0 should have layout}}
  %y = graph.reduce sum %x dims [0] : !rows -> !whole
  return
}

// -----

!rows = tensor<1x1x7xf32, #dist.layout<@mesh, [{}, {}, {"h"}]>>
!filter = tensor<1x1x3xf32, #dist.layout<@mesh, [{}, {}, {}]>>
dist.mesh @mesh = <["h" = 3]>
func.func @conv_without_its_halo(%x: !rows, %w: !filter) {
  // expected-error @+1 {{breaks its rule: operand 0 should have layout}}
  %y = graph.conv %x, %w pad [1] [1] : (!rows, !filter) -> !rows
  return
}

// -----

dist.mesh @mesh = <["h" = 3]>
func.func @constraint_left(%x: tensor<7xf32>) {
  // expected-error @+1 {{should be gone after infer}}
  %y = dist.constrain %x : tensor<7xf32> to #dist.layout<@mesh, [{"h"}]>
  return
}

// -----

// expected-error @+1 {{expected one mesh}}
module @no_mesh {
}
