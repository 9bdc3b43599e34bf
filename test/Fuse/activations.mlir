// RUN: suffuse-opt %s --suffuse-pipeline="until=plan cuda" \
// RUN:   | FileCheck %s --implicit-check-not=plan.launch
// RUN: sed s/bf16/f16/ %s | suffuse-opt --suffuse-pipeline="until=plan cuda" \
// RUN:   | FileCheck %s --check-prefix=KEPT
// RUN: sed s/0.044715/0.05/ %s | suffuse-opt --suffuse-pipeline="until=plan cuda" \
// RUN:   | FileCheck %s --check-prefix=KEPT

!t = tensor<8x8xbf16>
!wide = tensor<8x8xf32>

// CHECK: plan.call "matmul"(%{{[0-9]+}}, %{{[0-9]+}}, %{{[0-9]+}}) {{.*}} with {gelu
// KEPT: plan.call "matmul"
// KEPT-NOT: gelu
// KEPT: plan.launch
func.func @main(%a: !t, %w: !t, %bias: tensor<8xbf16>) -> !t {
  %product = graph.matmul %a, %w : (!t, !t) -> !t
  %rows = graph.broadcast %bias dims [1] : tensor<8xbf16> -> !t
  %sums = arith.addf %product, %rows : !t
  %x = arith.extf %sums : !t to !wide
  %one = arith.constant dense<1.0> : !wide
  %cubic = arith.constant dense<0.044715> : !wide
  %factor = arith.constant dense<-1.5957691216> : !wide
  %0 = arith.mulf %x, %cubic : !wide
  %1 = arith.mulf %0, %x : !wide
  %2 = arith.addf %1, %one : !wide
  %3 = arith.mulf %2, %x : !wide
  %4 = arith.mulf %3, %factor : !wide
  %5 = math.exp %4 : !wide
  %6 = arith.addf %5, %one : !wide
  %7 = arith.divf %x, %6 : !wide
  %y = arith.truncf %7 : !wide to !t
  return %y : !t
}
