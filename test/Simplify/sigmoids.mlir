// RUN: suffuse-opt %s --graph-set-target="target=cuda" --graph-approximate-sigmoids | FileCheck %s
// RUN: suffuse-opt %s --graph-approximate-sigmoids | FileCheck %s --check-prefix=EXACT
// RUN: sed 's/^module/& attributes {graph.numerics = #graph.numerics<fast_sigmoid = false>}/' %s \
// RUN:   | suffuse-opt --graph-set-target="target=cuda" --graph-approximate-sigmoids \
// RUN:   | FileCheck %s --check-prefix=EXACT

!wide = tensor<8xf32>
!narrow = tensor<8xbf16>

// EXACT-NOT: afn
module {
  // CHECK-LABEL: func @rounded_at_once(
  // CHECK: math.exp %{{.*}} fastmath<afn>
  // CHECK: arith.divf %{{.*}} fastmath<afn>
  func.func @rounded_at_once(%x: !wide, %y: !wide) -> !narrow {
    %one = arith.constant dense<1.0> : !wide
    %power = math.exp %y : !wide
    %sum = arith.addf %power, %one : !wide
    %quotient = arith.divf %x, %sum : !wide
    %rounded = arith.truncf %quotient : !wide to !narrow
    return %rounded : !narrow
  }

  // CHECK-LABEL: func @also_seen_in_f32(
  // CHECK-NOT: afn
  func.func @also_seen_in_f32(%x: !wide, %y: !wide) -> (!narrow, !wide) {
    %one = arith.constant dense<1.0> : !wide
    %power = math.exp %y : !wide
    %sum = arith.addf %power, %one : !wide
    %quotient = arith.divf %x, %sum : !wide
    %rounded = arith.truncf %quotient : !wide to !narrow
    return %rounded, %power : !narrow, !wide
  }

  // A difference would magnify the error.
  // CHECK-LABEL: func @cancels(
  // CHECK-NOT: afn
  func.func @cancels(%x: !wide, %y: !wide) -> !narrow {
    %minus_one = arith.constant dense<-1.0> : !wide
    %power = math.exp %y : !wide
    %sum = arith.addf %power, %minus_one : !wide
    %quotient = arith.divf %x, %sum : !wide
    %rounded = arith.truncf %quotient : !wide to !narrow
    return %rounded : !narrow
  }
}
