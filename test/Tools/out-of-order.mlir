// RUN: not suffuse-opt %s --dist-collect 2>&1 | FileCheck %s --check-prefix=MESH
// RUN: not suffuse-opt %s --dist-merge-collectives 2>&1 | FileCheck %s --check-prefix=MESH
// RUN: not suffuse-opt %s --dist-localise 2>&1 | FileCheck %s --check-prefix=MESH
// RUN: not suffuse-opt %s --dist-split-interiors 2>&1 | FileCheck %s --check-prefix=MESH
// RUN: not suffuse-opt %s --plan-verify-exchanges 2>&1 | FileCheck %s --check-prefix=MESH
// RUN: not suffuse-opt %s --suffuse-fuse 2>&1 | FileCheck %s --check-prefix=MESH
// MESH: error: expected one mesh; run dist-resize-mesh first

// RUN: not suffuse-opt %s --dist-resize-mesh --dist-collect 2>&1 | FileCheck %s
// RUN: not suffuse-opt %s --dist-resize-mesh --dist-localise 2>&1 | FileCheck %s
// CHECK: error: 'math.exp' op has a tensor with no layout; run dist-infer first

func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {
  %y = math.exp %x : tensor<4xf32>
  return %y : tensor<4xf32>
}
