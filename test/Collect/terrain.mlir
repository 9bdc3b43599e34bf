// All of the example's collectives are halo exchanges or merge the statistics of a norm's four
// groups. The only one outside its loop moves odd cuts to even rows, once and for all levels.

// DEFINE: %{ranks} = 2
// DEFINE: %{check} = suffuse-opt %{root}/examples/terrain/terrain.mlir \
// DEFINE:     --suffuse-pipeline="until=collect mesh=h=%{ranks}" -o %t \
// DEFINE:   && FileCheck %s --strict-whitespace --input-file=%t \
// DEFINE:   && grep " = dist[.]" %t | not grep -v -e halo_exchange -e "all_reduce.*<1x4x3xf64,"
// RUN: %{check}
// REDEFINE: %{ranks} = 7
// RUN: %{check}

// CHECK-NOT: = dist.{{[^h]}}
// CHECK: graph.loop
// CHECK: dist.halo_exchange
// CHECK: dist.all_reduce
// CHECK: {{^}}    }{{$}}
// CHECK-NOT: = dist.
