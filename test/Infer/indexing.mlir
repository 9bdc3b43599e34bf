// RUN: suffuse-opt %s --suffuse-infer --mlir-print-local-scope \
// RUN:   | FileCheck %s --implicit-check-not=dist.reshard

dist.mesh @mesh = <["h" = 3]>

// CHECK-LABEL: func @gather_follows_its_indices(
// CHECK-SAME: -> tensor<7x4xf32, #dist.layout<@mesh, [{"h"}, {}]>>
func.func @gather_follows_its_indices(%ids: tensor<7xi64> {dist.layout = #dist.layout<@mesh, [{"h"}]>})
    -> tensor<7x4xf32> {
  %table = graph.weight "table" : tensor<10x4xf32>
  %y = graph.gather %table, %ids dim 0 : (tensor<10x4xf32>, tensor<7xi64>) -> tensor<7x4xf32>
  return %y : tensor<7x4xf32>
}

// CHECK-LABEL: func @reverse_keeps_other_splits(
// CHECK-SAME: -> tensor<7x4xf32, #dist.layout<@mesh, [{"h"}, {}]>>
func.func @reverse_keeps_other_splits(%x: tensor<7x4xf32> {dist.layout = #dist.layout<@mesh, [{"h"}, {}]>})
    -> tensor<7x4xf32> {
  %y = graph.reverse %x dims [1] : tensor<7x4xf32>
  return %y : tensor<7x4xf32>
}

// CHECK-LABEL: func @reverse_mirrors_the_shards(
// CHECK-SAME: -> tensor<7x1xf32, #dist.layout<@mesh, [{"h": [4:7], [1:4], [0:1]}, {}]>>
func.func @reverse_mirrors_the_shards(%x: tensor<7xf32> {dist.layout = #dist.layout<@mesh, [{"h"}]>})
    -> tensor<7x1xf32> {
  %y = graph.reverse %x dims [0] : tensor<7xf32>
  %z = graph.reshape %y : tensor<7xf32> -> tensor<7x1xf32>
  return %z : tensor<7x1xf32>
}

// CHECK-LABEL: func @gather_along_keeps_other_splits(
// CHECK-SAME: -> tensor<7x2xf32, #dist.layout<@mesh, [{"h"}, {}]>>
func.func @gather_along_keeps_other_splits(%x: tensor<7x4xf32> {dist.layout = #dist.layout<@mesh, [{"h"}, {}]>},
                                           %ids: tensor<7x2xi64>) -> tensor<7x2xf32> {
  %y = graph.gather along %x, %ids dim 1 : (tensor<7x4xf32>, tensor<7x2xi64>) -> tensor<7x2xf32>
  return %y : tensor<7x2xf32>
}

// CHECK-LABEL: func @scatter_updates_each_shard_where_it_lies(
// CHECK-SAME: -> tensor<7x4xf32, #dist.layout<@mesh, [{"h"}, {}]>>
func.func @scatter_updates_each_shard_where_it_lies(%x: tensor<7x4xf32> {dist.layout = #dist.layout<@mesh, [{"h"}, {}]>},
                                                    %ids: tensor<2xi64>, %updates: tensor<2x4xf32>) -> tensor<7x4xf32> {
  %y = graph.scatter sum %x, %ids, %updates dim 0 : (tensor<7x4xf32>, tensor<2xi64>, tensor<2x4xf32>) -> tensor<7x4xf32>
  return %y : tensor<7x4xf32>
}
