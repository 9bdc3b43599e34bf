// A sanitizer's runtime cannot be loaded by a plugin.
// UNSUPPORTED: sanitizer
// RUN: mlir-opt %s --load-dialect-plugin=%{plugin} --load-pass-plugin=%{plugin} \
// RUN:   --pass-pipeline="builtin.module(suffuse-pipeline{until=collect mesh=h=3})" | FileCheck %s

// CHECK: dist.mesh @mesh = <["h" = 3]>
// CHECK: dist.all_reduce
dist.mesh @mesh = <["h" = 2]>
func.func @main(%x: tensor<7xf32> {dist.layout = #dist.layout<@mesh, [{"h"}]>}) -> tensor<f32> {
  %sum = graph.reduce sum %x dims [0] : tensor<7xf32> -> tensor<f32>
  return %sum : tensor<f32>
}
