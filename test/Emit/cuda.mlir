// RUN: suffuse-opt %s --split-input-file --suffuse-pipeline="cuda until=plan" \
// RUN:   | suffuse-opt --split-input-file --emit-cuda | FileCheck %s
// RUN: suffuse-opt %s --split-input-file --suffuse-pipeline="cuda" \
// RUN:   | FileCheck %s --check-prefix=NVVM --implicit-check-not=__nv_ --implicit-check-not=atomic

// Each thread moves 128 bits, and the three elements left over get a thread each.
// CHECK: plan.kernel @kernel0 parallel [1027] swept [] tasks 2 threads 256
// CHECK: gpu.func @kernel0
// CHECK: arith.index_cast {{.*}} to i32
// CHECK: vector.load {{.*}} {alignment = 16 : i64} : memref<1027xf32>, vector<4xf32>
// CHECK: vector.load {{.*}} vector<1xf32>
// NVVM: llvm.func @kernel0{{.*}}nvvm.kernel
func.func @main(%x: tensor<13x79xf32>) -> tensor<13x79xf32> {
  %y = math.exp %x : tensor<13x79xf32>
  return %y : tensor<13x79xf32>
}

// -----

// A row is loaded once, and stays in registers across the shuffles.
// CHECK: plan.kernel @kernel0 parallel [8] swept [128] rowwise tasks 1 threads 256
// CHECK: gpu.func @kernel0
// CHECK: vector.load
// CHECK-COUNT-5: gpu.shuffle xor
// CHECK-NOT: {{vector.load|gpu.barrier}}
// CHECK: gpu.return
// NVVM: nvvm.shfl.sync bfly
func.func @main(%x: tensor<8x128xf32>) -> tensor<8x128xf32> {
  %y = graph.norm rms 1 %x eps 1.0e-6 : (tensor<8x128xf32>) -> tensor<8x128xf32>
  return %y : tensor<8x128xf32>
}

// -----

// Only a size that needs them gets 64-bit indices.
// CHECK: plan.kernel @kernel0 parallel [4294967296]
// CHECK: gpu.func @kernel0
// CHECK-NOT: : i32
// CHECK: gpu.return
func.func @main(%x: tensor<65536x65536xf32>) -> tensor<65536x65536xf32> {
  %y = arith.negf %x : tensor<65536x65536xf32>
  return %y : tensor<65536x65536xf32>
}

// -----

// A long sum takes two kernels.
// CHECK: plan.kernel @kernel0 parallel [64] swept [16384] rowwise
// CHECK: plan.kernel @kernel1 parallel [1] swept [64] rowwise
func.func @main(%x: tensor<1048576xf32>) -> tensor<f32> {
  %y = graph.reduce sum %x dims [0] : tensor<1048576xf32> -> tensor<f32>
  return %y : tensor<f32>
}

// -----

// Twelve units in a row make a team of four, where sixteen would leave a quarter idle.
// CHECK: plan.kernel @kernel0 parallel [16384] swept [96] rowwise tasks 256 threads 256
func.func @main(%x: tensor<16384x96xbf16>) -> tensor<16384x96xbf16> {
  %y = graph.norm rms 1 %x eps 1.0e-6 : (tensor<16384x96xbf16>) -> tensor<16384x96xbf16>
  return %y : tensor<16384x96xbf16>
}

// -----

// A sum across rows goes in passes, of which the first has a row for each of many threads.
// CHECK: plan.kernel @kernel0 parallel [{{.*}}, 320] swept [256] tasks 320 threads 256
// CHECK: plan.kernel @kernel1 parallel [2, 320] swept [64]
func.func @main(%x: tensor<2x16384x320xbf16>) -> tensor<2x320xbf16> {
  %y = graph.reduce max %x dims [1] : tensor<2x16384x320xbf16> -> tensor<2x320xbf16>
  return %y : tensor<2x320xbf16>
}

// -----

// Both halves of a rotation load whole vectors.
// CHECK: gpu.func @kernel0
// CHECK-NOT: {{vector.maskedload|vector.gather|vector<1xi16>}}
// CHECK: vector.store {{.*}} vector<8xi16>
!half = tensor<9x64x1xbf16>
!pairs = tensor<9x64x2xbf16>
func.func @main(%x: !pairs) -> tensor<9x128xbf16> {
  %even = graph.slice %x start [0, 0, 0] step [1, 1, 1] : !pairs -> !half
  %odd = graph.slice %x start [0, 0, 1] step [1, 1, 1] : !pairs -> !half
  %negated = arith.negf %odd : !half
  %turned = graph.concat %negated, %even dim 2 : (!half, !half) -> !pairs
  %y = graph.reshape %turned : !pairs -> tensor<9x128xbf16>
  return %y : tensor<9x128xbf16>
}
