// RUN: suffuse-opt %s --suffuse-infer --suffuse-collect --mlir-print-local-scope \
// RUN:   | FileCheck %s --implicit-check-not=" = dist."

dist.mesh @mesh = <["h" = 3, "w" = 2]>

// CHECK-LABEL: func @root_to_all(
// CHECK: = dist.broadcast %arg0 {{.*}} -> tensor<7x5xf32, #dist.layout<@mesh, [{}, {}]>>
func.func @root_to_all(
    %x: tensor<7x5xf32> {dist.layout = #dist.layout<@mesh, [{}, {}], root = {"h"}>}) -> tensor<7x5xf32> {
  %y = dist.constrain %x : tensor<7x5xf32> to #dist.layout<@mesh, [{}, {}]>
  return %y : tensor<7x5xf32>
}

// CHECK-LABEL: func @root_to_shards(
// CHECK: = dist.scatter %arg0 {{.*}} -> tensor<7x5xf32, #dist.layout<@mesh, [{"h"}, {}]>>
func.func @root_to_shards(
    %x: tensor<7x5xf32> {dist.layout = #dist.layout<@mesh, [{}, {}], root = {"h"}>}) -> tensor<7x5xf32> {
  %y = dist.constrain %x : tensor<7x5xf32> to #dist.layout<@mesh, [{"h"}, {}]>
  return %y : tensor<7x5xf32>
}

// CHECK-LABEL: func @shards_to_root(
// CHECK: = dist.gather %arg0 {{.*}} -> tensor<7x5xf32, #dist.layout<@mesh, [{}, {}], root = {"h"}>>
func.func @shards_to_root(
    %x: tensor<7x5xf32> {dist.layout = #dist.layout<@mesh, [{"h"}, {}]>}) -> tensor<7x5xf32> {
  %y = dist.constrain %x : tensor<7x5xf32> to #dist.layout<@mesh, [{}, {}], root = {"h"}>
  return %y : tensor<7x5xf32>
}

// CHECK-LABEL: func @shards_to_all(
// CHECK: = dist.all_gather %arg0 {{.*}} -> tensor<7x5xf32, #dist.layout<@mesh, [{}, {}]>>
func.func @shards_to_all(
    %x: tensor<7x5xf32> {dist.layout = #dist.layout<@mesh, [{"h"}, {}]>}) -> tensor<7x5xf32> {
  %y = dist.constrain %x : tensor<7x5xf32> to #dist.layout<@mesh, [{}, {}]>
  return %y : tensor<7x5xf32>
}

// CHECK-LABEL: func @one_axis_of_two_to_all(
// CHECK: = dist.all_gather %arg0 {{.*}} -> tensor<7x5xf32, #dist.layout<@mesh, [{"h"}, {}]>>
func.func @one_axis_of_two_to_all(
    %x: tensor<7x5xf32> {dist.layout = #dist.layout<@mesh, [{"h"}, {"w"}]>}) -> tensor<7x5xf32> {
  %y = dist.constrain %x : tensor<7x5xf32> to #dist.layout<@mesh, [{"h"}, {}]>
  return %y : tensor<7x5xf32>
}

// CHECK-LABEL: func @rows_to_columns(
// CHECK: = dist.all_to_all %arg0 {{.*}} -> tensor<7x5xf32, #dist.layout<@mesh, [{}, {"h"}]>>
func.func @rows_to_columns(
    %x: tensor<7x5xf32> {dist.layout = #dist.layout<@mesh, [{"h"}, {}]>}) -> tensor<7x5xf32> {
  %y = dist.constrain %x : tensor<7x5xf32> to #dist.layout<@mesh, [{}, {"h"}]>
  return %y : tensor<7x5xf32>
}

// CHECK-LABEL: func @axes_swap(
// CHECK: = dist.all_to_all %arg0 {{.*}} -> tensor<7x5xf32, #dist.layout<@mesh, [{"w"}, {"h"}]>>
func.func @axes_swap(
    %x: tensor<7x5xf32> {dist.layout = #dist.layout<@mesh, [{"h"}, {"w"}]>}) -> tensor<7x5xf32> {
  %y = dist.constrain %x : tensor<7x5xf32> to #dist.layout<@mesh, [{"w"}, {"h"}]>
  return %y : tensor<7x5xf32>
}

// Nothing is sent.
// CHECK-LABEL: func @all_to_shards(
// CHECK: = dist.local_slice %arg0 {{.*}} -> tensor<7x5xf32, #dist.layout<@mesh, [{"h"}, {}]>>
func.func @all_to_shards(
    %x: tensor<7x5xf32> {dist.layout = #dist.layout<@mesh, [{}, {}]>}) -> tensor<7x5xf32> {
  %y = dist.constrain %x : tensor<7x5xf32> to #dist.layout<@mesh, [{"h"}, {}]>
  return %y : tensor<7x5xf32>
}

// CHECK-LABEL: func @terms_to_all(
// CHECK: %[[TERM:.+]] = graph.reduce sum
// CHECK-NEXT: = dist.all_reduce %[[TERM]] {{.*}} -> tensor<5xf32, #dist.layout<@mesh, [{}]>>
func.func @terms_to_all(
    %x: tensor<70x5xf32> {dist.layout = #dist.layout<@mesh, [{"h"}, {}]>})
    -> (tensor<5xf32> {dist.layout = #dist.layout<@mesh, [{}]>}) {
  %y = graph.reduce sum %x dims [0] : tensor<70x5xf32> -> tensor<5xf32>
  return %y : tensor<5xf32>
}

// CHECK-LABEL: func @terms_to_shards(
// CHECK: %[[TERM:.+]] = graph.reduce sum
// CHECK-NEXT: = dist.reduce_scatter %[[TERM]] {{.*}} -> tensor<5xf32, #dist.layout<@mesh, [{"h"}]>>
func.func @terms_to_shards(
    %x: tensor<70x5xf32> {dist.layout = #dist.layout<@mesh, [{"h"}, {}]>})
    -> (tensor<5xf32> {dist.layout = #dist.layout<@mesh, [{"h"}]>}) {
  %y = graph.reduce sum %x dims [0] : tensor<70x5xf32> -> tensor<5xf32>
  return %y : tensor<5xf32>
}

// CHECK-LABEL: func @terms_to_root(
// CHECK: %[[TERM:.+]] = graph.reduce sum
// CHECK-NEXT: = dist.reduce %[[TERM]] {{.*}} -> tensor<5xf32, #dist.layout<@mesh, [{}], root = {"h"}>>
func.func @terms_to_root(
    %x: tensor<70x5xf32> {dist.layout = #dist.layout<@mesh, [{"h"}, {}]>})
    -> (tensor<5xf32> {dist.layout = #dist.layout<@mesh, [{}], root = {"h"}>}) {
  %y = graph.reduce sum %x dims [0] : tensor<70x5xf32> -> tensor<5xf32>
  return %y : tensor<5xf32>
}

// CHECK-LABEL: func @halo_wider_than_a_shard(
// CHECK: = dist.halo_exchange %arg0 because "graph.conv reads beyond its shard"
// CHECK-SAME: -> tensor<1x2x7xf32, #dist.layout<@mesh, [{}, {}, {"h": [0:7], [0:7], [2:7]}]>>
func.func @halo_wider_than_a_shard(
    %x: tensor<1x2x7xf32> {dist.layout = #dist.layout<@mesh, [{}, {}, {"h"}]>},
    %w: tensor<4x2x3xf32>)
    -> (tensor<1x4x7xf32> {dist.layout = #dist.layout<@mesh, [{}, {}, {"h"}]>}) {
  %y = graph.conv %x, %w dilation [4] pad [4] [4] : (tensor<1x2x7xf32>, tensor<4x2x3xf32>) -> tensor<1x4x7xf32>
  return %y : tensor<1x4x7xf32>
}
