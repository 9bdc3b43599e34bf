// RUN: suffuse-opt %s --split-input-file --verify-diagnostics

// expected-error @+1 {{mesh axis "h" is declared twice}}
dist.mesh @axis_declared_twice = <["h" = 2, "h" = 3]>

// -----

// expected-error @+1 {{mesh axis "h" has size 0, but needs at least 1}}
dist.mesh @empty_axis = <["h" = 0]>

// -----

// expected-error @+1 {{a mesh has at most 65536 ranks}}
dist.mesh @too_many_ranks = <["h" = 257, "w" = 256]>

// -----

// expected-error @+1 {{the mesh has 3 positions, but lists 2 ranks}}
dist.mesh @rank_list_too_short = <["h" = 3], ranks = [1, 0]>

// -----

// expected-error @+1 {{rank -1 is negative}}
dist.mesh @rank_negative = <["h" = 3], ranks = [1, 2, -1]>

// -----

// expected-error @+1 {{rank 1 is listed twice}}
dist.mesh @rank_listed_twice = <["h" = 3], ranks = [1, 0, 1]>

// -----

// expected-error @+1 {{the intervals of shard 1 must ascend from 0, and neither touch nor be empty}}
func.func private @intervals_touch() attributes {value = #dist.layout<@mesh, [{"h": [0:2], [2:4, 4:6], [6:7]}]>}

// -----

// expected-error @+1 {{a mean cannot be partial}}
func.func private @partial_mean() attributes {value = #dist.layout<@mesh, [], partial = mean {"h"}>}

// -----

// expected-error @+1 {{mesh axis "h" is used by both dimension 0 and dimension 1}}
func.func private @axis_splits_two_dimensions() attributes {value = #dist.layout<@mesh, [{"h"}, {"h"}]>}

// -----

// expected-error @+1 {{mesh axis "h" is used by both dimension 0 and 'root'}}
func.func private @axis_is_split_and_root() attributes {value = #dist.layout<@mesh, [{"h"}], root = {"h"}>}

// -----

func.func @no_mesh(%x: tensor<7xf32>) {
  // expected-error @+1 {{no mesh is named @mesh}}
  %y = dist.constrain %x : tensor<7xf32> to #dist.layout<@mesh, [{}]>
  return
}

// -----

dist.mesh @mesh = <["h" = 3]>
func.func @layout_of_another_rank(%x: tensor<7xf32>) {
  // expected-error @+1 {{the layout has 2 dimensions, but 'tensor<7xf32>' has 1}}
  %y = dist.constrain %x : tensor<7xf32> to #dist.layout<@mesh, [{}, {}]>
  return
}

// -----

// expected-note @+1 {{@mesh is declared here with axes ["h"]}}
dist.mesh @mesh = <["h" = 3]>
func.func @unknown_axis(%x: tensor<7xf32>) {
  // expected-error @+1 {{unknown mesh axis "w"}}
  %y = dist.constrain %x : tensor<7xf32> to #dist.layout<@mesh, [{"w"}]>
  return
}

// -----

dist.mesh @mesh = <["h" = 3]>
func.func @too_few_shards(%x: tensor<7xf32>) {
  // expected-error @+1 {{the layout lists 2 shards of dimension 0, but its axes have 3 positions}}
  %y = dist.constrain %x : tensor<7xf32> to #dist.layout<@mesh, [{"h": [0:3], [3:7]}]>
  return
}

// -----

dist.mesh @mesh = <["h" = 3]>
func.func @shard_past_the_end(%x: tensor<7xf32>) {
  // expected-error @+1 {{a shard ends at 8, past dimension 0}}
  %y = dist.constrain %x : tensor<7xf32> to #dist.layout<@mesh, [{"h": [0:3], [3:6], [6:8]}]>
  return
}

// -----

dist.mesh @mesh = <["h" = 3]>
func.func @element_left_out(%x: tensor<7xf32>) {
  // expected-error @+1 {{the layout leaves out a part of dimension 0}}
  %y = dist.constrain %x : tensor<7xf32> to #dist.layout<@mesh, [{"h": [0:3], [], [4:7]}]>
  return
}

// -----

dist.mesh @mesh = <["h" = 3]>
// expected-error @+1 {{only a tensor of static shape has a layout}}
func.func private @dynamic_shape(tensor<?xf32> {dist.layout = #dist.layout<@mesh, [{}]>})

// -----

dist.mesh @mesh = <["h" = 3]>
// expected-error @+1 {{expected 'dist.layout = #dist.layout<...>'}}
func.func private @misspelt_attribute(tensor<7xf32> {dist.layuot = #dist.layout<@mesh, [{}]>})

// -----

dist.mesh @mesh = <["h" = 3]>
// expected-error @+1 {{an argument or a result cannot be partial}}
func.func private @partial_argument(tensor<7xf32> {dist.layout = #dist.layout<@mesh, [{}], partial = sum {"h"}>})

// -----

!from = tensor<7xf32, #dist.layout<@mesh, [{}]>>
!to = tensor<7xf32>
dist.mesh @mesh = <["h" = 3]>
func.func @reshard_to_no_layout(%x: !from) {
  // expected-error @+1 {{expects two layouts of one tensor on one mesh}}
  %y = dist.reshard %x : !from -> !to
  return
}

// -----

!from = tensor<7xf32, #dist.layout<@mesh, [{}]>>
!to = tensor<7xf32, #dist.layout<@mesh, [{}], partial = sum {"h"}>>
dist.mesh @mesh = <["h" = 3]>
func.func @reshard_to_partial(%x: !from) {
  // expected-error @+1 {{cannot make a value partial}}
  %y = dist.reshard %x : !from -> !to
  return
}

// -----

!from = tensor<7xf32, #dist.layout<@mesh, [{"h"}]>>
!to = tensor<7xf32, #dist.layout<@mesh, [{}]>>
dist.mesh @mesh = <["h" = 3]>
func.func @wrong_collective(%x: !from) {
  // expected-error @+1 {{stands between layouts that call for 'dist.all_gather'}}
  %y = dist.scatter %x : !from -> !to
  return
}

// -----

dist.output @port "y" : tensor<7xf32>
func.func @read_of_a_result() {
  // expected-error @+1 {{expects @port to be an input or a weight}}
  %y = dist.read @port : tensor<7xf32>
  return
}

// -----

dist.input @port "x" : tensor<7xf32>
func.func @write_to_an_input(%x: tensor<7xf32>) {
  // expected-error @+1 {{expects @port to be an output}}
  dist.write @port, %x : tensor<7xf32>
  return
}

// -----

func.func @exchange_without_a_route() {
  // expected-error @+1 {{expects @route to be a route}}
  dist.exchange @route() : () -> ()
  return
}

// -----

!from = tensor<7xf32, #dist.layout<@mesh, [{"h": [0:2], [3:5], [5:7]}]>>
!to = tensor<7xf32, #dist.layout<@mesh, [{}]>>
dist.mesh @mesh = <["h" = 3]>
func.func @move_across_a_gap(%x: !from) {
  // expected-error @+1 {{wants elements that no rank holds}}
  %y = dist.all_gather %x : !from -> !to
  return
}

// -----

!from = tensor<7xf32, #dist.layout<@mesh, [{"h"}]>>
!to = tensor<7xf32, #dist.layout<@mesh, [{}]>>
dist.mesh @mesh = <["h" = 3]>
func.func @move_that_loses_a_tensor(%x: !from) {
  // expected-error @+1 {{expects one result for each operand}}
  %y = dist.all_gather %x, %x : !from, !from -> !to
  return
}

// -----

!from = tensor<7xf32, #dist.layout<@mesh, [{"h"}]>>
!to = tensor<7xf32, #dist.layout<@mesh, [{}]>>
dist.mesh @mesh = <["h" = 3]>
func.func @reshard_of_two_tensors(%x: !from) {
  // expected-error @+1 {{expects one tensor}}
  %y:2 = dist.reshard %x, %x : !from, !from -> !to, !to
  return
}

// -----

#split = #dist.layout<@mesh, [{"h"}]>
#whole = #dist.layout<@mesh, [{}]>
dist.mesh @mesh = <["h" = 3]>
func.func @move_of_tensors_with_other_cuts(%a: tensor<7xf32, #split>, %b: tensor<5xf32, #split>) {
  // expected-error @+1 {{has tensors that cannot travel as one}}
  %y:2 = dist.all_gather %a, %b : tensor<7xf32, #split>, tensor<5xf32, #split> -> tensor<7xf32, #whole>, tensor<5xf32, #whole>
  return
}
