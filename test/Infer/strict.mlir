// RUN: suffuse-opt %s --dist-infer=strict --verify-diagnostics

dist.mesh @mesh = <["h" = 3]>
#rows = #dist.layout<@mesh, [{"h"}, {}]>
#columns = #dist.layout<@mesh, [{}, {"h"}]>
!x = tensor<7x5xf32>

func.func @operands_disagree(%a: !x {dist.layout = #rows}, %b: !x {dist.layout = #columns})
    -> (!x {dist.layout = #rows}) {
  // expected-error @+3 {{a reshard that the program does not ask for, since arith.addf has 'h' split dimension 0 rather than 1}}
  // expected-note @+2 {{suffuse.constrain(x, ("h", None))}}
  // expected-note @+1 {{dist.constrain %x : tensor<7x5xf32> to #dist.layout<@mesh, [{"h"}, {}]>}}
  %y = arith.addf %a, %b : !x
  return %y : !x
}

func.func @the_suggested_fix_passes(%a: !x {dist.layout = #rows}, %b: !x {dist.layout = #columns}) -> !x {
  %moved = dist.constrain %b : !x to #rows
  %y = arith.addf %a, %moved : !x
  return %y : !x
}

func.func @halos_need_no_permission(%a: !x {dist.layout = #rows}) -> !x {
  %back = graph.reverse %a dims [0] : !x
  %y = arith.addf %a, %back : !x
  return %y : !x
}

func.func @a_sum_is_still_owed(%a: !x {dist.layout = #rows}) -> tensor<5xf32> {
  // expected-error @+3 {{since each rank holds a term of the result}}
  // expected-note @+2 {{suffuse.constrain(x, (}}
  // expected-note @+1 {{dist.constrain}}
  %sum = graph.reduce sum %a dims [0] : !x -> tensor<5xf32>
  %y = math.exp %sum : tensor<5xf32>
  return %y : tensor<5xf32>
}

func.func @norm_of_a_split_dimension(%a: !x {dist.layout = #columns}) -> !x {
  // expected-error @+3 {{dimension 1 is normalised, but split over 'h' [normalized_dim_split]}}
  // expected-note @+2 {{suffuse.constrain(x, (None, None))}}
  // expected-note @+1 {{dist.constrain}}
  %y = graph.norm rms 1 %a eps 1.0e-5 : (!x) -> !x
  return %y : !x
}

func.func @norm_of_terms(%a: !x {dist.layout = #rows}) -> tensor<5xf32> {
  %sum = graph.reduce sum %a dims [0] : !x -> tensor<5xf32>
  // expected-error @+3 {{partial along 'h' [partial_input]}}
  // expected-note @+2 {{suffuse.constrain(x, (None,))}}
  // expected-note @+1 {{dist.constrain}}
  %y = graph.norm layer 1 %sum eps 1.0e-5 : (tensor<5xf32>) -> tensor<5xf32>
  return %y : tensor<5xf32>
}

func.func @norm_with_a_split_weight(%a: !x {dist.layout = #rows},
                                    %w: tensor<5xf32> {dist.layout = #dist.layout<@mesh, [{"h"}]>}) -> !x {
  // expected-error @+3 {{[gamma_mismatch]}}
  // expected-note @+2 {{suffuse.constrain(x, (None,))}}
  // expected-note @+1 {{dist.constrain}}
  %y = graph.norm rms 1 %a weight %w eps 1.0e-5 : (!x, tensor<5xf32>) -> !x
  return %y : !x
}
