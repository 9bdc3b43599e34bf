// RUN: suffuse-opt %s --suffuse-pipeline="until=collect" | FileCheck %s --implicit-check-not=" = dist."

// What only the root holds travels once, before the loop.

!field = tensor<2x7x5xf32>
#root_field = #dist.layout<@mesh, [{}, {}, {}], root = {"h"}>
#root_times = #dist.layout<@mesh, [{}], root = {"h"}>
dist.mesh @mesh = <["h" = 3]>

// CHECK-LABEL: func @main(
// CHECK-DAG: %[[LATENTS:.+]] = dist.scatter %arg0
// CHECK-DAG: %[[TIMES:.+]] = dist.broadcast %arg1
// CHECK-DAG: %[[WIDE:.+]] = arith.extf %[[TIMES]]
// CHECK: %[[TABLE:.+]] = graph.table steps 3(%[[WIDE]] :
// CHECK: %[[END:.+]] = graph.loop %[[TABLE]](%[[LATENTS]])
// CHECK: = dist.gather %[[END]]
func.func @main(%latents: !field {dist.layout = #root_field},
                %given: tensor<4xf32> {dist.layout = #root_times})
    -> (!field {dist.layout = #root_field}) {
  %split = dist.constrain %latents : !field to #dist.layout<@mesh, [{}, {"h"}, {}]>
  %times = sampler.given_times %given : tensor<4xf32>
  %y = sampler.loop #sampler.edm<>, #sampler.heun<> over %times from %split predicts x0 : !field {
  ^bb0(%x: !field, %t: tensor<2xf32>):
    %clean = math.tanh %x : !field
    sampler.yield %clean : !field
  }
  return %y : !field
}
