// RUN: suffuse-opt %s --split-input-file --suffuse-pipeline="until=plan" | FileCheck %s
// RUN: suffuse-opt %s --split-input-file --suffuse-pipeline="until=plan cuda" \
// RUN:   | FileCheck %s --check-prefix=GPU

// GPU-NOT: gapped

// Each rank has three runs of 100 x 70 elements, which lie 14,000 apart.
// CHECK: plan.kernel @[[DENSE:.+]] parallel [21000]
// CHECK: plan.kernel @[[GAPPED:.+]] parallel [3, 7000]
// CHECK: plan.load {{.*}}14000{{.*}} : memref<35000xf32>
// CHECK: func {{.*}} plan.gapped = [@input0, @output0]
// CHECK: plan.launch @[[DENSE]]({{.*}}) gapped @[[GAPPED]]
dist.mesh @mesh = <["h" = 2]>
func.func @main(%x: tensor<3x200x70xf32> {dist.layout = #dist.layout<@mesh, [{}, {"h"}, {}]>})
    -> tensor<3x200x70xf32> {
  %y = math.exp %x : tensor<3x200x70xf32>
  return %y : tensor<3x200x70xf32>
}

// -----

// CHECK-LABEL: dist.input {{.*}} "contiguous"
// CHECK-NOT: gapped
dist.mesh @mesh = <["h" = 2]>
func.func @main(%x: tensor<1x600x70xf32>
    {graph.name = "contiguous", dist.layout = #dist.layout<@mesh, [{}, {"h"}, {}]>})
    -> tensor<1x600x70xf32> {
  %y = math.exp %x : tensor<1x600x70xf32>
  return %y : tensor<1x600x70xf32>
}

// -----

// An exchange reads this one, by the strides of the part.
// CHECK-LABEL: dist.input {{.*}} "exchanged"
// CHECK-NOT: @input0]
// CHECK: return
dist.mesh @mesh = <["h" = 2]>
func.func @main(%x: tensor<3x200x70xf32>
    {graph.name = "exchanged", dist.layout = #dist.layout<@mesh, [{}, {"h"}, {}]>})
    -> (tensor<3x200x70xf32> {dist.layout = #dist.layout<@mesh, [{}, {}, {}]>}) {
  return %x : tensor<3x200x70xf32>
}
