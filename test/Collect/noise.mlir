// RUN: suffuse-opt %s --suffuse-pipeline="until=collect" | FileCheck %s --implicit-check-not=" = dist."
// RUN: suffuse-opt %s --suffuse-pipeline="until=localise" \
// RUN:   | FileCheck %s --check-prefix=LOCAL --implicit-check-not=dist.route

// Each rank draws its own part, and no more.

dist.mesh @mesh = <["h" = 3]>

// CHECK: #[[ROWS:.+]] = #dist.layout<@mesh, [{}, {"h"}, {}]>
// CHECK: graph.random normal {{.*}} -> tensor<2x7x5xf32, #[[ROWS]]>
// LOCAL: dist.rank_values = [array<i64: 0>, array<i64: 15>]
// LOCAL: graph.random normal {{.*}} -> tensor<2x3x5xf32>
// LOCAL: dist.rank_values = [array<i64: 30>]
// LOCAL: graph.random normal {{.*}} -> tensor<2x1x5xf32>
func.func @main(%t: tensor<2xf32>) -> (tensor<2x7x5xf32> {dist.layout = #dist.layout<@mesh, [{}, {"h"}, {}]>}) {
  %x = sampler.init_latents #sampler.edm<>, %t : tensor<2xf32> -> tensor<2x7x5xf32>
  return %x : tensor<2x7x5xf32>
}
