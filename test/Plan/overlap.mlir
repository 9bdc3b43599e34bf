// RUN: suffuse-opt %s --suffuse-pipeline="strict until=plan" | FileCheck %s
// RUN: suffuse-opt %s --suffuse-pipeline="strict until=plan links=h=1e-3:1e10" | FileCheck %s

// The next block of keys and values travels while this one is used.
// CHECK-LABEL: dist.mesh @mesh = <["h" = 3]>
// CHECK: func.func
// CHECK-NOT: plan.launch
// CHECK: plan.start @[[KEYS:route[0-9]+]]
// CHECK: plan.start @[[VALUES:route[0-9]+]]
// CHECK-NOT: plan.wait
// CHECK: plan.launch
// CHECK: plan.wait @[[KEYS]]
// CHECK: plan.start @[[LAST:route[0-9]+]]
// CHECK: plan.wait @[[VALUES]]
// CHECK: plan.start
// CHECK-NOT: plan.wait
// CHECK: plan.launch
// CHECK: plan.wait @[[LAST]]
// CHECK: plan.launch
dist.mesh @mesh = <["h" = 3]>
#tokens = #dist.layout<@mesh, [{}, {}, {"h"}, {}]>
!tokens = tensor<1x2x9x5xf32>
func.func @main(%q: !tokens {dist.layout = #tokens}, %k: !tokens {dist.layout = #tokens},
                %v: !tokens {dist.layout = #tokens}) -> !tokens {
  %y = graph.attention %q, %k, %v scale 1.0 : (!tokens, !tokens, !tokens) -> !tokens
  return %y : !tokens
}
