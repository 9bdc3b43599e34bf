// RUN: suffuse-opt %s --mlir-print-op-generic | suffuse-opt --mlir-print-local-scope | FileCheck %s

!whole = tensor<7x5xf32, #dist.layout<@mesh, [{}, {}]>>
!rows = tensor<7x5xf32, #dist.layout<@mesh, [{"h"}, {}]>>
!columns = tensor<7x5xf32, #dist.layout<@mesh, [{}, {"h"}]>>
!halo = tensor<7x5xf32, #dist.layout<@mesh, [{"h": [0:4], [2:7], [5:7]}, {}]>>
!root = tensor<7x5xf32, #dist.layout<@mesh, [{}, {}], root = {"h"}>>
!terms = tensor<7x5xf32, #dist.layout<@mesh, [{}, {}], partial = sum {"h"}>>

// CHECK: dist.mesh @mesh = <["h" = 3, "w" = 2]>
dist.mesh @mesh = <["h" = 3, "w" = 2]>
// CHECK: dist.mesh @listed = <["h" = 3], ranks = [2, 0, 1]>
dist.mesh @listed = <["h" = 3], ranks = [2, 0, 1]>
// CHECK: dist.mesh @single = <[]>
dist.mesh @single = <[]>

// CHECK: func.func private @two_axes(tensor<7xf32> {dist.layout = #dist.layout<@mesh, [{"w", "h"}]>})
func.func private @two_axes(tensor<7xf32> {dist.layout = #dist.layout<@mesh, [{"w", "h"}]>})
// CHECK: func.func private @intervals(tensor<7xf32> {dist.layout = #dist.layout<@mesh, [{"h": [0:4], [], [1:2, 3:7]}]>})
func.func private @intervals(tensor<7xf32> {dist.layout = #dist.layout<@mesh, [{"h": [0:4], [], [1:2, 3:7]}]>})
// CHECK: func.func private @partial_on_a_root(tensor<f32, #dist.layout<@mesh, [], partial = max {"h"}, root = {"w"}>>)
func.func private @partial_on_a_root(tensor<f32, #dist.layout<@mesh, [], partial = max {"h"}, root = {"w"}>>)

func.func @moves(%x: tensor<7xf32>, %rows: !rows, %root: !root, %terms: !terms) {
  // CHECK: dist.constrain %{{.+}} : tensor<7xf32> to #dist.layout<@mesh, [{"h"}]>
  %pinned = dist.constrain %x : tensor<7xf32> to #dist.layout<@mesh, [{"h"}]>
  // CHECK: dist.reshard %{{.+}} because "it is pinned" : {{.+}} -> {{.+}}
  %whole = dist.reshard %rows because "it is pinned" : !rows -> !whole
  // CHECK: dist.local_slice %{{.+}} : {{.+}} -> {{.+}}
  %0 = dist.local_slice %whole : !whole -> !rows
  // CHECK: dist.broadcast %{{.+}} : {{.+}} -> {{.+}}
  %1 = dist.broadcast %root : !root -> !whole
  // CHECK: dist.scatter %{{.+}} : {{.+}} -> {{.+}}
  %2 = dist.scatter %root : !root -> !rows
  // CHECK: dist.gather %{{.+}} : {{.+}} -> {{.+}}
  %3 = dist.gather %rows : !rows -> !root
  // CHECK: dist.all_gather %{{.+}} : {{.+}} -> {{.+}}
  %4 = dist.all_gather %rows : !rows -> !whole
  // CHECK: dist.halo_exchange %{{.+}} : {{.+}} -> {{.+}}
  %5 = dist.halo_exchange %rows : !rows -> !halo
  // CHECK: dist.all_to_all %{{.+}} : {{.+}} -> {{.+}}
  %6 = dist.all_to_all %rows : !rows -> !columns
  // CHECK: dist.all_reduce %{{.+}} : {{.+}} -> {{.+}}
  %7 = dist.all_reduce %terms : !terms -> !whole
  // CHECK: dist.reduce_scatter %{{.+}} : {{.+}} -> {{.+}}
  %8 = dist.reduce_scatter %terms : !terms -> !rows
  // CHECK: dist.reduce %{{.+}} : {{.+}} -> {{.+}}
  %9 = dist.reduce %terms : !terms -> !root
  return
}

// CHECK: dist.input @x "x" : {{.+}}
dist.input @x "x" : !rows
// CHECK: dist.output @y "y" : {{.+}}
dist.output @y "y" : !halo
// CHECK: dist.weight @w "w" : {{.+}}
dist.weight @w "w" : !whole
// CHECK: dist.route @edges "halo_exchange" because "it reads beyond" : {{.+}} -> {{.+}}
dist.route @edges "halo_exchange" because "it reads beyond" : !rows -> !halo

func.func @one_rank() {
  // CHECK: dist.read @x : tensor<3x5xf32>
  %x = dist.read @x : tensor<3x5xf32>
  // CHECK: dist.rank_value 2 : tensor<i64>
  %offset = dist.rank_value 2 : tensor<i64>
  // CHECK: dist.exchange @edges(%{{.+}}) keeps [1, 0] : (tensor<3x5xf32>) -> tensor<5x5xf32>
  %y = dist.exchange @edges(%x) keeps [1, 0] : (tensor<3x5xf32>) -> tensor<5x5xf32>
  // CHECK: dist.exchange @edges() : () -> ()
  dist.exchange @edges() : () -> ()
  // CHECK: dist.write @y, %{{.+}} : tensor<5x5xf32>
  dist.write @y, %y : tensor<5x5xf32>
  return
}
