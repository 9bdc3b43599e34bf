// RUN: suffuse-opt %s --split-input-file --suffuse-pipeline=until=collect | FileCheck %s

#rows = #dist.layout<@mesh, [{"x"}, {}]>
#whole = #dist.layout<@mesh, [{}, {}]>
dist.mesh @mesh = <["x" = 3]>

// CHECK-LABEL: func @a_side_keeps_its_collectives(
// CHECK-NOT: dist.all_gather
// CHECK: dist.all_reduce
// CHECK-NOT: dist.{{all_gather|broadcast}}
// CHECK: graph.if
// CHECK-NEXT: dist.all_gather
func.func @a_side_keeps_its_collectives(%x: tensor<700x50xf32> {dist.layout = #rows},
    %other: tensor<700x50xf32> {dist.layout = #rows}) -> tensor<700x50xf32> {
  %zero = arith.constant dense<0.0> : tensor<f32>
  %sum = graph.reduce sum %other dims [0, 1] : tensor<700x50xf32> -> tensor<f32>
  %is_positive = arith.cmpf ogt, %sum, %zero : tensor<f32>
  %y = graph.if %is_positive : tensor<i1> -> tensor<700x50xf32> {
    %all = dist.constrain %x : tensor<700x50xf32> to #whole
    graph.yield %all : tensor<700x50xf32>
  } else {
    %sin = math.sin %x : tensor<700x50xf32>
    graph.yield %sin : tensor<700x50xf32>
  }
  return %y : tensor<700x50xf32>
}

// -----

#rows = #dist.layout<@mesh, [{"x"}]>
dist.mesh @mesh = <["x" = 3]>

// CHECK-LABEL: func @one_rank_decides_after_a_repeated_product(
// CHECK: graph.weight "unused_mostly"
// CHECK-NEXT: math.exp
// CHECK: %[[AGREED:.*]] = dist.broadcast
// CHECK-NEXT: graph.if %[[AGREED]]
func.func @one_rank_decides_after_a_repeated_product(%x: tensor<7xf32> {dist.layout = #rows}, %key: tensor<1x1xf32>) -> tensor<7xf32> {
  %square = graph.matmul %key, %key : (tensor<1x1xf32>, tensor<1x1xf32>) -> tensor<1x1xf32>
  %is_larger = arith.cmpf ogt, %square, %key : tensor<1x1xf32>
  %flag = graph.reshape %is_larger : tensor<1x1xi1> -> tensor<i1>
  %y = graph.if %flag : tensor<i1> -> tensor<7xf32> {
    %w = graph.weight "unused_mostly" : tensor<7xf32>
    %gain = math.exp %w : tensor<7xf32>
    %scaled = arith.mulf %x, %gain : tensor<7xf32>
    graph.yield %scaled : tensor<7xf32>
  } else {
    graph.yield %x : tensor<7xf32>
  }
  return %y : tensor<7xf32>
}
