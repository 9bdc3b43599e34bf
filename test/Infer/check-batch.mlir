// RUN: suffuse-opt %s --dist-check-batch --verify-diagnostics

dist.mesh @mesh = <["b" = 3]>
#batch = #dist.layout<@mesh, [{"b"}, {}]>
!t = tensor<3x4xf32>

func.func @folding_and_doubling_the_batch(%x: !t {dist.layout = #batch}) -> !t {
  %w = graph.weight "w" : tensor<2x2xf32>
  %both = graph.concat %x, %x dim 0 : (!t, !t) -> tensor<6x4xf32>
  %pairs = graph.reshape %both : tensor<6x4xf32> -> tensor<12x2xf32>
  %product = graph.matmul %pairs, %w : (tensor<12x2xf32>, tensor<2x2xf32>) -> tensor<12x2xf32>
  %rows = graph.reshape %product : tensor<12x2xf32> -> tensor<6x4xf32>
  %y = graph.slice %rows start [3, 0] step [1, 1] : tensor<6x4xf32> -> !t
  return %y : !t
}

func.func @mean_of_the_batch(%x: !t {dist.layout = #batch, graph.name = "x"}) -> tensor<4xf32> {
  // expected-error @+1 {{this mixes the examples of 'x'}}
  %y = graph.reduce mean %x dims [0] : !t -> tensor<4xf32>
  return %y : tensor<4xf32>
}

func.func @examples_change_places(%x: !t {dist.layout = #batch}) -> !t {
  // expected-error @+1 {{this mixes the examples}}
  %y = graph.reverse %x dims [0] : !t
  return %y : !t
}

func.func @the_first_is_left_out(%x: !t {dist.layout = #batch}) -> tensor<2x4xf32> {
  // expected-error @+1 {{this mixes the examples}}
  %y = graph.slice %x start [1, 0] step [1, 1] : !t -> tensor<2x4xf32>
  return %y : tensor<2x4xf32>
}

func.func @examples_are_numbered(%x: !t {dist.layout = #batch}) -> !t {
  %place = graph.iota strides [1, 0] : tensor<3x4xi64>
  %shift = arith.sitofp %place : tensor<3x4xi64> to !t
  // expected-error @+1 {{this mixes the examples}}
  %y = arith.addf %x, %shift : !t
  return %y : !t
}

func.func @a_table_of_the_length_of_the_batch(
    %x: tensor<3x3xf32> {dist.layout = #batch, graph.name = "x"},
    %table: tensor<3xf32> {dist.layout = #dist.layout<@mesh, [{"b"}]>, graph.name = "table"})
    -> tensor<3x3xf32> {
  %rows = graph.broadcast %table dims [1] : tensor<3xf32> -> tensor<3x3xf32>
  // expected-error @+1 {{this mixes the examples of 'table', 'x'}}
  %y = arith.addf %x, %rows : tensor<3x3xf32>
  return %y : tensor<3x3xf32>
}
