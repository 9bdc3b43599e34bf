// RUN: suffuse-opt %s --suffuse-infer --suffuse-collect --mlir-print-local-scope \
// RUN:   | FileCheck %s --implicit-check-not="= dist."

dist.mesh @mesh = <["h" = 3]>
#split = #dist.layout<@mesh, [{"h"}]>

// CHECK-LABEL: func @constant_indices_need_a_halo(
// CHECK: = dist.halo_exchange %arg0 {{.*}} -> tensor<20xf32, #dist.layout<@mesh, [{"h": [0:9], [6:15], [13:20]}]>>
// CHECK: = dist.local_slice %cst
func.func @constant_indices_need_a_halo(%x: tensor<20xf32> {dist.layout = #split})
    -> (tensor<8xf32> {dist.layout = #split}) {
  %ids = arith.constant dense<[0, 8, 3, 6, 10, 14, 13, 19]> : tensor<8xi64>
  %y = graph.gather %x, %ids dim 0 : (tensor<20xf32>, tensor<8xi64>) -> tensor<8xf32>
  return %y : tensor<8xf32>
}

// CHECK-LABEL: func @an_iota_of_windows_needs_a_halo(
// CHECK: = dist.halo_exchange %arg0 {{.*}} -> tensor<20xf32, #dist.layout<@mesh, [{"h": [0:8], [6:14], [12:20]}]>>
func.func @an_iota_of_windows_needs_a_halo(%x: tensor<20xf32> {dist.layout = #split})
    -> (tensor<9x4xf32> {dist.layout = #dist.layout<@mesh, [{"h"}, {}]>}) {
  %ids = graph.iota strides [2, 1] : tensor<9x4xi64>
  %y = graph.gather %x, %ids dim 0 : (tensor<20xf32>, tensor<9x4xi64>) -> tensor<9x4xf32>
  return %y : tensor<9x4xf32>
}

// CHECK-LABEL: func @unknown_indices_need_everything(
// CHECK: = dist.all_gather %arg0
func.func @unknown_indices_need_everything(%x: tensor<20xf32> {dist.layout = #split},
                                           %ids: tensor<8xi64> {dist.layout = #split}) -> tensor<8xf32> {
  %y = graph.gather %x, %ids dim 0 : (tensor<20xf32>, tensor<8xi64>) -> tensor<8xf32>
  return %y : tensor<8xf32>
}

// CHECK-LABEL: func @a_reversed_tensor_meets_itself(
// CHECK: = dist.halo_exchange
func.func @a_reversed_tensor_meets_itself(%x: tensor<20xf32> {dist.layout = #split})
    -> (tensor<20xf32> {dist.layout = #split}) {
  %back = graph.reverse %x dims [0] : tensor<20xf32>
  %y = arith.addf %x, %back : tensor<20xf32>
  return %y : tensor<20xf32>
}

// CHECK-LABEL: func @taps_share_one_exchange(
// CHECK: %[[ALL:.+]] = dist.halo_exchange %arg0 {{.*}} -> tensor<20xf32, #dist.layout<@mesh, [{"h": [0:8], [6:14], [12:20]}]>>
// CHECK-COUNT-3: = dist.local_slice %[[ALL]]
func.func @taps_share_one_exchange(%x: tensor<20xf32> {dist.layout = #split})
    -> (tensor<18xf32> {dist.layout = #split}) {
  %a = graph.slice %x start [0] step [1] : tensor<20xf32> -> tensor<18xf32>
  %b = graph.slice %x start [1] step [1] : tensor<20xf32> -> tensor<18xf32>
  %c = graph.slice %x start [2] step [1] : tensor<20xf32> -> tensor<18xf32>
  %ab = arith.addf %a, %b : tensor<18xf32>
  %y = arith.addf %ab, %c : tensor<18xf32>
  return %y : tensor<18xf32>
}
