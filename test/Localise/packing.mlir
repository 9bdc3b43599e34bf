// RUN: suffuse-opt %s --suffuse-pipeline="until=localise" | FileCheck %s --implicit-check-not=dist.route

// Terms of two reductions travel side by side, and each is then combined in its own way.
// CHECK: dist.route @[[ROUTE:.+]] "all_reduce" {{.*}} : tensor<3x12xf32,
// CHECK: %[[PACKED:.+]] = graph.concat {{.*}} (tensor<1x7xf32>, tensor<1x5xf32>)
// CHECK: %[[TERMS:.+]] = dist.exchange @[[ROUTE]](%[[PACKED]])
// CHECK: %[[FIRST:.+]] = graph.slice %[[TERMS]] start [0, 0]
// CHECK: %[[SECOND:.+]] = graph.slice %[[TERMS]] start [0, 7]
// CHECK: graph.reduce sum %[[FIRST]]
// CHECK: graph.reduce max %[[SECOND]]
#whole = #dist.layout<@mesh, [{}]>
dist.mesh @mesh = <["h" = 3]>
#rows = #dist.layout<@mesh, [{"h"}, {}]>
func.func @main(%a: tensor<33x7xf32> {dist.layout = #rows}, %b: tensor<33x5xf32> {dist.layout = #rows})
    -> (tensor<7xf32> {dist.layout = #whole}, tensor<5xf32> {dist.layout = #whole}) {
  %s = graph.reduce sum %a dims [0] : tensor<33x7xf32> -> tensor<7xf32>
  %t = graph.reduce max %b dims [0] : tensor<33x5xf32> -> tensor<5xf32>
  return %s, %t : tensor<7xf32>, tensor<5xf32>
}
