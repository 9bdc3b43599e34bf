// RUN: not suffuse-opt %s --dist-resize-mesh="links=z=1e-6:1e9" --dist-infer 2>&1 | FileCheck %s --check-prefix=UNKNOWN
// RUN: not suffuse-opt %s --dist-resize-mesh="links=h=1e-6" --dist-infer 2>&1 | FileCheck %s --check-prefix=FIGURES
// RUN: not suffuse-opt %s --dist-resize-mesh="links=h=-1:1e9" --dist-infer 2>&1 | FileCheck %s --check-prefix=FIGURES
// RUN: not suffuse-opt %s --dist-resize-mesh="links=h=nan:1e9" --dist-infer 2>&1 | FileCheck %s --check-prefix=FIGURES
// RUN: not suffuse-opt %s --dist-resize-mesh="links=h=1e-6:0" --dist-infer 2>&1 | FileCheck %s --check-prefix=FIGURES
// RUN: not suffuse-opt %s --dist-resize-mesh="links=h=0:1e9,h=0:2e9" --dist-infer 2>&1 | FileCheck %s --check-prefix=TWICE
// RUN: suffuse-opt %s --dist-resize-mesh="links=h=0:1e9" --dist-infer --dist-collect | FileCheck %s --check-prefix=PROMPT
// RUN: suffuse-opt %s --dist-resize-mesh="links=h=1:1e9" --dist-infer --dist-collect | FileCheck %s --check-prefix=LATE

// UNKNOWN: error: a link names the unknown mesh axis "z": the program declares ["h"]
// FIGURES: error: a link needs a latency of 0 to 1000 seconds and a bandwidth of
// TWICE: error: mesh axis "h" has two links
dist.mesh @mesh = <["h" = 5]>

// A second collective saves bytes, which a long latency outweighs.
// PROMPT: dist.scatter
// PROMPT: dist.all_gather
// LATE: dist.broadcast
func.func @main(%x: tensor<9001xf32> {dist.layout = #dist.layout<@mesh, [{}], root = {"h"}>})
    -> (tensor<9001xf32> {dist.layout = #dist.layout<@mesh, [{}]>}) {
  return %x : tensor<9001xf32>
}
