// RUN: suffuse-opt %s --split-input-file --suffuse-pipeline="until=collect pooled=1" --mlir-print-local-scope \
// RUN:   | FileCheck %s --implicit-check-not=dist.all_gather
// RUN: suffuse-opt %s --split-input-file --suffuse-pipeline="until=collect pooled=0.5" \
// RUN:   | FileCheck %s --check-prefix=HALF --implicit-check-not=dist.all_gather
// RUN: suffuse-opt %s --split-input-file --suffuse-pipeline="until=plan pooled=1 quantize=int8" \
// RUN:   | FileCheck %s --check-prefix=PLAN

// The second weight travels while the first is used. The bias is not worth a collective.
// CHECK-LABEL: func @two_layers
// CHECK-DAG: %[[A:.+]] = graph.weight "a" : tensor<300x300xf32, #dist.layout<@mesh, [{"d"}, {}]>>
// CHECK-DAG: %[[B:.+]] = graph.weight "b" : tensor<300x300xf32, #dist.layout<@mesh, [{"d"}, {}]>>
// CHECK-DAG: graph.weight "bias" : tensor<300xf32, #dist.layout<@mesh, [{}]>>
// CHECK: %[[FIRST:.+]] = dist.all_gather %[[A]] because "the weight lies split, to save memory"
// CHECK: %[[SECOND:.+]] = dist.all_gather %[[B]]
// CHECK: graph.matmul %arg0, %[[FIRST]]
// CHECK: graph.matmul %{{.*}}, %[[SECOND]]
// HALF-LABEL: func @two_layers
// HALF: dist.all_gather

// It travels in 8 bits, and is awaited only after the first layer.
// PLAN: dist.weight {{.*}} "a" : tensor<300x300xi8
// PLAN: func @class0
// PLAN: plan.start {{.*}} memref<75x300xi8> into
// PLAN: plan.start @[[ROUTE:.+]] from {{.*}} memref<75x300xi8> into
// PLAN: plan.launch
// PLAN: plan.wait @[[ROUTE]]
// PLAN: plan.launch
!rows = tensor<4001x300xf32>
!matrix = tensor<300x300xf32>
dist.mesh @mesh = <["d" = 4]>
func.func @two_layers(%x: !rows {dist.layout = #dist.layout<@mesh, [{"d"}, {}]>}) -> !rows {
  %a = graph.weight "a" : !matrix
  %b = graph.weight "b" : !matrix
  %bias = graph.weight "bias" : tensor<300xf32>
  %h = graph.matmul %x, %a : (!rows, !matrix) -> !rows
  %y = graph.matmul %h, %b : (!rows, !matrix) -> !rows
  %s = graph.broadcast %bias dims [1] : tensor<300xf32> -> !rows
  %z = arith.addf %y, %s : !rows
  return %z : !rows
}

// -----

// For a few rows it is cheaper to use the weight where it lies.
// CHECK-LABEL: func @used_split
// CHECK: graph.weight "w" : tensor<300x300xf32, #dist.layout<@mesh, [{}, {"d"}]>>
dist.mesh @mesh = <["d" = 4]>
func.func @used_split(%x: tensor<2x300xf32>) -> tensor<2x300xf32> {
  %w = graph.weight "w" : tensor<300x300xf32>
  %y = graph.matmul %x, %w : (tensor<2x300xf32>, tensor<300x300xf32>) -> tensor<2x300xf32>
  return %y : tensor<2x300xf32>
}
