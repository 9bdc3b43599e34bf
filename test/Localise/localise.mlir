// RUN: suffuse-opt %s --split-input-file --suffuse-pipeline="until=localise" \
// RUN:   | FileCheck %s --implicit-check-not=func.func

// The three inner ranks share a function. Only the outer ones pad their rows.
// CHECK-LABEL: dist.mesh @mesh = <["h" = 5]>
// CHECK: dist.route @[[ROUTE:.+]] "halo_exchange"
// CHECK: func.func {{.*}} dist.ranks = array<i64: 0>
// CHECK: graph.conv {{.*}} pad [1, 1] [0, 1] {whole = {{.*}}} : (tensor<1x2x8x5xf32>,
// CHECK: func.func {{.*}} dist.ranks = array<i64: 1, 2, 3>
// CHECK: dist.exchange @[[ROUTE]]({{.*}}) keeps [0, 0, 1, 0]
// CHECK: graph.conv {{.*}} pad [0, 1] [0, 1] {{.*}}: (tensor<1x2x9x5xf32>,
// CHECK: func.func {{.*}} dist.ranks = array<i64: 4>
// CHECK: graph.conv {{.*}} pad [0, 1] [1, 1] {{.*}}: (tensor<1x2x6x5xf32>,
dist.mesh @mesh = <["h" = 5]>
func.func @main(%x: tensor<1x2x33x5xf32> {dist.layout = #dist.layout<@mesh, [{}, {}, {"h"}, {}]>})
    -> tensor<1x4x33x5xf32> {
  %w = graph.weight "w" : tensor<4x2x3x3xf32>
  %a = math.tanh %x : tensor<1x2x33x5xf32>
  %y = graph.conv %a, %w pad [1, 1] [1, 1]
      : (tensor<1x2x33x5xf32>, tensor<4x2x3x3xf32>) -> tensor<1x4x33x5xf32>
  return %y : tensor<1x4x33x5xf32>
}

// -----

// Offsets are data, so they do not part ranks.
// CHECK-LABEL: dist.mesh @mesh = <["h" = 3], ranks
// CHECK: func.func {{.*}}dist.rank_values = [array<i64: 7>, array<i64: 14>, array<i64: 0>]
// CHECK: graph.iota strides [1] : tensor<7xi64>
// CHECK: dist.rank_value 0
dist.mesh @mesh = <["h" = 3], ranks = [2, 0, 1]>
func.func @main() -> (tensor<21xi64> {dist.layout = #dist.layout<@mesh, [{"h"}]>}) {
  %y = graph.iota strides [1] : tensor<21xi64>
  return %y : tensor<21xi64>
}

// -----

// A rank with an empty shard does nothing.
// CHECK-LABEL: dist.mesh @mesh = <["h" = 4]>
// CHECK: func.func {{.*}} dist.ranks = array<i64: 0, 1, 2>
// CHECK: math.exp {{.*}} : tensor<2xf32>
// CHECK: func.func {{.*}} dist.ranks = array<i64: 3>
// CHECK-NEXT: return
dist.mesh @mesh = <["h" = 4]>
func.func @main(%x: tensor<6xf32> {dist.layout = #dist.layout<@mesh, [{"h"}]>}) -> tensor<6xf32> {
  %y = math.exp %x : tensor<6xf32>
  return %y : tensor<6xf32>
}
