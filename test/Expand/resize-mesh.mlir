// RUN: split-file %s %t
// RUN: suffuse-opt %t/mesh.mlir --dist-resize-mesh="sizes=w=7" | FileCheck %s --check-prefix=ONE
// ONE: dist.mesh @mesh = <["h" = 3, "w" = 7]>
// RUN: suffuse-opt %t/mesh.mlir --dist-resize-mesh="sizes=w=1,h=5" | FileCheck %s --check-prefix=BOTH
// BOTH: dist.mesh @mesh = <["h" = 5, "w" = 1]>
// RUN: suffuse-opt %t/none.mlir --dist-resize-mesh | FileCheck %s --check-prefix=NONE
// NONE: dist.mesh @mesh = <[]>

// RUN: not suffuse-opt %t/mesh.mlir --dist-resize-mesh="sizes=x=2" 2>&1 | FileCheck %s --check-prefix=UNKNOWN
// UNKNOWN: error: unknown mesh axis "x": the program declares ["h", "w"]
// RUN: not suffuse-opt %t/mesh.mlir --dist-resize-mesh="sizes=h" 2>&1 | FileCheck %s --check-prefix=SIZELESS
// SIZELESS: error: expected a mesh axis and its size, such as h=4, but got 'h'
// RUN: not suffuse-opt %t/mesh.mlir --dist-resize-mesh="sizes=h=2,h=3" 2>&1 | FileCheck %s --check-prefix=TWICE
// TWICE: error: mesh axis "h" is resized twice
// RUN: not suffuse-opt %t/mesh.mlir --dist-resize-mesh="sizes=h=0" 2>&1 | FileCheck %s --check-prefix=ZERO
// ZERO: error: mesh axis "h" has size 0
// RUN: not suffuse-opt %t/listed.mlir --dist-resize-mesh="sizes=h=5" 2>&1 | FileCheck %s --check-prefix=LISTED
// LISTED: error: the mesh has 5 positions, but lists 3 ranks
// RUN: not suffuse-opt %t/two.mlir --dist-resize-mesh="sizes=h=5" 2>&1 | FileCheck %s --check-prefix=TWO
// TWO: error: a program has one mesh
// TWO: note: @first is declared here

//--- mesh.mlir
dist.mesh @mesh = <["h" = 3, "w" = 2]>

//--- none.mlir
func.func private @main()

//--- listed.mlir
dist.mesh @mesh = <["h" = 3], ranks = [2, 0, 1]>

//--- two.mlir
dist.mesh @first = <["h" = 3]>
dist.mesh @second = <["h" = 3]>
