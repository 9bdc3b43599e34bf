// RUN: suffuse-opt %s --graph-set-target="target=cuda" --graph-fit-attention | FileCheck %s

!x = tensor<1x2x5x16xbf16>
!mask = tensor<1x1x1x5xbf16>
!state = tensor<1x2x5x18xf32>
!queries = tensor<1x1x5000x512xbf16>
!keys = tensor<1x1x10000x512xbf16>

// CHECK-LABEL: func @causal(
// CHECK: plan.attend library %arg0, %arg0, %arg0 causal scale
func.func @causal(%x: !x) -> !x {
  %upto = graph.iota strides [1] : tensor<5xi64>
  %y = graph.attention %x, %x, %x upto %upto scale 0.25 : (!x, !x, !x, tensor<5xi64>) -> !x
  return %y : !x
}

// CHECK-LABEL: func @other_last_keys(
// CHECK-NEXT: plan.attend %arg0, %arg0, %arg0 upto %arg1 scale
func.func @other_last_keys(%x: !x, %upto: tensor<5xi64>) -> !x {
  %y = graph.attention %x, %x, %x upto %upto scale 0.25 : (!x, !x, !x, tensor<5xi64>) -> !x
  return %y : !x
}

// The mask's rows are aligned, and a query that sees no key gets zeros afterwards.
// CHECK-LABEL: func @boolean_mask(
// CHECK: plan.alias {{.*}} tensor<1x1x1x8xbf16>
// CHECK: %[[ATTENDED:.+]] = plan.attend library %arg0, %arg0, %arg0 mask
// CHECK: %[[Y:.+]] = arith.select {{.*}}, %[[ATTENDED]]
// CHECK: return %[[Y]]
func.func @boolean_mask(%x: !x, %is_seen: tensor<1x1x1x5xi1>) -> !x {
  %seen = arith.constant dense<0.0> : !mask
  %hidden = arith.constant dense<0xFF80> : !mask
  %mask = arith.select %is_seen, %seen, %hidden : tensor<1x1x1x5xi1>, !mask
  %y = graph.attention %x, %x, %x mask %mask scale 0.25 : (!x, !x, !x, !mask) -> !x
  return %y : !x
}

// Any other mask may hide every key by a huge number, which the library does not get to see.
// CHECK-LABEL: func @any_mask(
// CHECK: graph.reduce max
// CHECK: %[[QUERY:.+]] = arith.select {{.*}}, %arg0
// CHECK: plan.attend library %[[QUERY]], %arg0, %arg0 mask
func.func @any_mask(%x: !x, %mask: !mask) -> !x {
  %y = graph.attention %x, %x, %x mask %mask scale 0.25 : (!x, !x, !x, !mask) -> !x
  return %y : !x
}

// CHECK-LABEL: func @ring(
// CHECK-COUNT-2: plan.attend library {{.*}} -> (tensor<1x2x5x16xbf16>, tensor<1x2x5xf32>)
// CHECK: %[[MERGED:.+]] = arith.addf {{.*}} : tensor<1x2x5x16xf32>
// CHECK: arith.truncf %[[MERGED]]
func.func @ring(%x: !x, %other: !x) -> !x {
  %first = graph.attention unfinished %x, %x, %x scale 0.25 : (!x, !x, !x) -> !state
  %y = graph.attention %x, %other, %other after %first scale 0.25 : (!x, !x, !x, !state) -> !x
  return %y : !x
}

// CHECK-LABEL: func @odd_depth(
// CHECK-NEXT: plan.attend %arg0
func.func @odd_depth(%x: tensor<1x2x5x20xf16>) -> tensor<1x2x5x20xf16> {
  %y = graph.attention %x, %x, %x scale 0.25
      : (tensor<1x2x5x20xf16>, tensor<1x2x5x20xf16>, tensor<1x2x5x20xf16>) -> tensor<1x2x5x20xf16>
  return %y : tensor<1x2x5x20xf16>
}

// CHECK-LABEL: func @wide(
// CHECK-NEXT: graph.attention
func.func @wide(%x: tensor<1x2x5x16xf32>) -> tensor<1x2x5x16xf32> {
  %y = graph.attention %x, %x, %x scale 0.25
      : (tensor<1x2x5x16xf32>, tensor<1x2x5x16xf32>, tensor<1x2x5x16xf32>) -> tensor<1x2x5x16xf32>
  return %y : tensor<1x2x5x16xf32>
}

// Deep heads are two matmuls for each block of queries, whose scores are stored.
// CHECK-LABEL: func @deep(
// CHECK: graph.matmul {{.*}} -> tensor<1x1x2560x10000xf32>
// CHECK: graph.matmul {{.*}} (tensor<1x1x2560x10000xbf16>, {{.*}}) -> tensor<1x1x2560x512xf32>
// CHECK: graph.matmul {{.*}} -> tensor<1x1x2440x10000xf32>
// CHECK-NOT: attend
func.func @deep(%q: !queries, %k: !keys) -> !queries {
  %y = graph.attention %q, %k, %k scale 0.25 : (!queries, !keys, !keys) -> !queries
  return %y : !queries
}
