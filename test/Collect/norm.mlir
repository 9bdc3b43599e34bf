// RUN: suffuse-opt %s --suffuse-infer --suffuse-collect --mlir-print-local-scope \
// RUN:   | FileCheck %s --implicit-check-not=" = dist."

dist.mesh @mesh = <["h" = 3]>

// CHECK-LABEL: func @rms_across_shards(
// CHECK: %[[OWN:.+]] = graph.moments rms 1 %arg0 {{.*}} partial = moments {"h"}
// CHECK-NEXT: %[[ALL:.+]] = dist.all_reduce %[[OWN]] {{.*}} -> tensor<2x6x3xf64,
// CHECK-NEXT: graph.norm rms 1 %arg0 moments %[[ALL]]
func.func @rms_across_shards(
    %x: tensor<2x6x70xf32> {dist.layout = #dist.layout<@mesh, [{}, {}, {"h"}]>}) -> tensor<2x6x70xf32> {
  %y = graph.norm rms 1 %x eps 1.0e-5 : (tensor<2x6x70xf32>) -> tensor<2x6x70xf32>
  return %y : tensor<2x6x70xf32>
}

// CHECK-LABEL: func @layer_across_shards(
// CHECK: %[[OWN:.+]] = graph.moments layer 2 %arg0 {{.*}} partial = moments {"h"}
// CHECK-NEXT: %[[ALL:.+]] = dist.all_reduce %[[OWN]] {{.*}} -> tensor<2x3xf64,
// CHECK-NEXT: graph.norm layer 2 %arg0 moments %[[ALL]]
func.func @layer_across_shards(
    %x: tensor<2x6x70xf32> {dist.layout = #dist.layout<@mesh, [{}, {}, {"h"}]>}) -> tensor<2x6x70xf32> {
  %y = graph.norm layer 2 %x eps 1.0e-5 : (tensor<2x6x70xf32>) -> tensor<2x6x70xf32>
  return %y : tensor<2x6x70xf32>
}

// CHECK-LABEL: func @group_across_shards(
// CHECK: %[[OWN:.+]] = graph.moments group 3 %arg0 {{.*}} partial = moments {"h"}
// CHECK-NEXT: %[[ALL:.+]] = dist.all_reduce %[[OWN]] {{.*}} -> tensor<2x3x3xf64,
// CHECK-NEXT: graph.norm group 3 %arg0 moments %[[ALL]]
func.func @group_across_shards(
    %x: tensor<2x6x70xf32> {dist.layout = #dist.layout<@mesh, [{}, {}, {"h"}]>}) -> tensor<2x6x70xf32> {
  %y = graph.norm group 3 %x eps 1.0e-5 : (tensor<2x6x70xf32>) -> tensor<2x6x70xf32>
  return %y : tensor<2x6x70xf32>
}

// CHECK-LABEL: func @whole_rows(
// CHECK-NOT: moments
func.func @whole_rows(
    %x: tensor<7x5xf32> {dist.layout = #dist.layout<@mesh, [{"h"}, {}]>}) -> tensor<7x5xf32> {
  %y = graph.norm layer 1 %x eps 1.0e-5 : (tensor<7x5xf32>) -> tensor<7x5xf32>
  return %y : tensor<7x5xf32>
}
