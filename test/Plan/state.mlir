// RUN: suffuse-opt %s --split-input-file --suffuse-pipeline=until=plan | FileCheck %s

!cache = tensor<30x5xf32>

// CHECK: plan.scatter @[[KERNEL:.*]] replace{{.*}} in_place
// CHECK-NOT: plan.copy
// CHECK: plan.launch @[[KERNEL]]
// CHECK-NOT: plan.copy
func.func @updated_in_place(%at: tensor<2xi64>, %rows: tensor<2x5xf32>) -> tensor<5xf32> {
  %zeros = arith.constant dense<0.0> : !cache
  %state = sampler.state "cache" %zeros : !cache
  %old = sampler.read %state : !cache
  %new = graph.scatter replace %old, %at, %rows dim 0 : (!cache, tensor<2xi64>, tensor<2x5xf32>) -> !cache
  sampler.write %new into %state : !cache
  %sum = graph.reduce sum %new dims [0] : !cache -> tensor<5xf32>
  return %sum : tensor<5xf32>
}

// -----

!cache = tensor<30x5xf32>

// CHECK-LABEL: dist.state @state0 "still_needed"
// CHECK-NOT: in_place
// CHECK: plan.copy
func.func @old_values_are_read_later(%at: tensor<2xi64>, %rows: tensor<2x5xf32>) -> !cache {
  %zeros = arith.constant dense<0.0> : !cache
  %state = sampler.state "still_needed" %zeros : !cache
  %old = sampler.read %state : !cache
  %new = graph.scatter replace %old, %at, %rows dim 0 : (!cache, tensor<2xi64>, tensor<2x5xf32>) -> !cache
  sampler.write %new into %state : !cache
  %change = arith.subf %new, %old : !cache
  return %change : !cache
}
