// RUN: suffuse-opt %s --split-input-file --sampler-expand --verify-diagnostics \
// RUN:   | FileCheck %s --implicit-check-not=call --implicit-check-not=@twice

// CHECK-LABEL: func @main(
// CHECK-NEXT: %[[FIRST:.+]] = arith.addf %arg0, %arg0
// CHECK-NEXT: %[[SECOND:.+]] = arith.addf %[[FIRST]], %[[FIRST]]
// CHECK-NEXT: return %[[SECOND]]
func.func @main(%x: tensor<7xf32>) -> tensor<7xf32> {
  %y = call @twice(%x) : (tensor<7xf32>) -> tensor<7xf32>
  %z = call @twice(%y) : (tensor<7xf32>) -> tensor<7xf32>
  return %z : tensor<7xf32>
}

func.func private @twice(%x: tensor<7xf32>) -> tensor<7xf32> {
  %y = arith.addf %x, %x : tensor<7xf32>
  return %y : tensor<7xf32>
}

// -----

func.func @recursion() {
  // expected-error @+1 {{@recursion calls itself}}
  call @recursion() : () -> ()
  return
}

// -----

func.func @draw_too_large() {
  // expected-error @+1 {{a draw has at most 2^34 elements for each sample}}
  %y = sampler.noise normal : tensor<1x17179869185xf32>
  return
}
