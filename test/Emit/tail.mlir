// RUN: suffuse-opt %s --suffuse-pipeline="until=plan" --graph-set-target="vector-bits=512" --emit-cpu \
// RUN:   | FileCheck %s --implicit-check-not=vector.maskedstore

// LLVM would widen a masked store of one truncated integer, so the tail is a short vector.
// CHECK: vector.store {{.*}} vector<16xi16>
// CHECK: vector.store {{.*}} vector<1xi16>
func.func @main(%x: tensor<17xf32>) -> tensor<17xbf16> {
  %y = arith.truncf %x : tensor<17xf32> to tensor<17xbf16>
  return %y : tensor<17xbf16>
}
