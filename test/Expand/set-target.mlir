// RUN: suffuse-opt %s --graph-set-target="target=cuda:sm_90" | FileCheck %s
// RUN: suffuse-opt %s --graph-set-target="vector-bits=256" | FileCheck %s --check-prefix=WIDE
// RUN: not suffuse-opt %s --graph-set-target="target=tpu" 2>&1 | FileCheck %s --check-prefix=UNKNOWN

// WIDE: graph.target = #graph.target<"cpu", vector_bits = 256>
// UNKNOWN: error: {{.*}}'tpu'

// The numerics that the module asks for stay.
// CHECK: graph.numerics = #graph.numerics<winograd = false>
// CHECK-SAME: graph.target = #graph.target<"cuda:sm_90">
module attributes {graph.numerics = #graph.numerics<winograd = false>} {
}
