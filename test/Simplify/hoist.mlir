// RUN: suffuse-opt %s --graph-hoist | FileCheck %s

// CHECK-LABEL: func @projection_of_the_prompt(
// CHECK: graph.weight
// CHECK-NEXT: graph.matmul
// CHECK-NEXT: graph.loop
// CHECK-NOT: graph.matmul
// CHECK: arith.addf
func.func @projection_of_the_prompt(%x: tensor<7x5xf32>, %prompt: tensor<7x5xf32>) -> tensor<7x5xf32> {
  %table = graph.table steps 9 {
  ^bb0(%i: i64, %n: i64):
    %c = arith.sitofp %i : i64 to f64
    graph.yield %c : f64
  }
  %y = graph.loop %table(%x) : (tensor<7x5xf32>) -> tensor<7x5xf32> {
  ^bb0(%row: tensor<1xf64>, %carried: tensor<7x5xf32>):
    %w = graph.weight "w" : tensor<5x5xf32>
    %p = graph.matmul %prompt, %w : (tensor<7x5xf32>, tensor<5x5xf32>) -> tensor<7x5xf32>
    %next = arith.addf %carried, %p : tensor<7x5xf32>
    graph.yield %next : tensor<7x5xf32>
  }
  return %y : tensor<7x5xf32>
}

// CHECK-LABEL: func @broadcast_stays(
// CHECK: math.exp
// CHECK-NEXT: graph.loop
// CHECK: graph.broadcast
// CHECK-NEXT: math.tanh
func.func @broadcast_stays(%x: tensor<7x5xf32>, %bias: tensor<5xf32>) -> tensor<7x5xf32> {
  %table = graph.table steps 9 {
  ^bb0(%i: i64, %n: i64):
    %c = arith.sitofp %i : i64 to f64
    graph.yield %c : f64
  }
  %y = graph.loop %table(%x) : (tensor<7x5xf32>) -> tensor<7x5xf32> {
  ^bb0(%row: tensor<1xf64>, %carried: tensor<7x5xf32>):
    %e = math.exp %bias : tensor<5xf32>
    %wide = graph.broadcast %e dims [1] : tensor<5xf32> -> tensor<7x5xf32>
    %next = math.tanh %wide : tensor<7x5xf32>
    graph.yield %next : tensor<7x5xf32>
  }
  return %y : tensor<7x5xf32>
}

// CHECK-LABEL: func @what_reads_the_row_stays(
// CHECK-NOT: arith.truncf
// CHECK: graph.loop
// CHECK: arith.truncf
func.func @what_reads_the_row_stays(%x: tensor<7x5xf32>) -> tensor<7x5xf32> {
  %table = graph.table steps 9 {
  ^bb0(%i: i64, %n: i64):
    %c = arith.sitofp %i : i64 to f64
    graph.yield %c : f64
  }
  %y = graph.loop %table(%x) : (tensor<7x5xf32>) -> tensor<7x5xf32> {
  ^bb0(%row: tensor<1xf64>, %carried: tensor<7x5xf32>):
    %t = arith.truncf %row : tensor<1xf64> to tensor<1xf32>
    %next = graph.broadcast %t dims [0] : tensor<1xf32> -> tensor<7x5xf32>
    graph.yield %next : tensor<7x5xf32>
  }
  return %y : tensor<7x5xf32>
}

// Guidance joins two prompts, and their projection is wider than they are.
// CHECK-LABEL: func @joined_prompts_and_their_projection(
// CHECK: graph.concat
// CHECK-NEXT: graph.matmul
// CHECK-NEXT: graph.loop
func.func @joined_prompts_and_their_projection(%x: tensor<14x9xf32>, %prompt: tensor<7x5xf32>,
                                               %w: tensor<5x9xf32>) -> tensor<14x9xf32> {
  %table = graph.table steps 9 {
  ^bb0(%i: i64, %n: i64):
    %c = arith.sitofp %i : i64 to f64
    graph.yield %c : f64
  }
  %y = graph.loop %table(%x) : (tensor<14x9xf32>) -> tensor<14x9xf32> {
  ^bb0(%row: tensor<1xf64>, %carried: tensor<14x9xf32>):
    %both = graph.concat %prompt, %prompt dim 0 : (tensor<7x5xf32>, tensor<7x5xf32>) -> tensor<14x5xf32>
    %p = graph.matmul %both, %w : (tensor<14x5xf32>, tensor<5x9xf32>) -> tensor<14x9xf32>
    %next = arith.addf %carried, %p : tensor<14x9xf32>
    graph.yield %next : tensor<14x9xf32>
  }
  return %y : tensor<14x9xf32>
}

// CHECK-LABEL: func @check_of_the_prompt(
// CHECK: graph.check
// CHECK-NEXT: graph.loop
func.func @check_of_the_prompt(%x: tensor<7xf32>, %valid: tensor<5xi1>) -> tensor<7xf32> {
  %table = graph.table steps 9 {
  ^bb0(%i: i64, %n: i64):
    %c = arith.sitofp %i : i64 to f64
    graph.yield %c : f64
  }
  %y = graph.loop %table(%x) : (tensor<7xf32>) -> tensor<7xf32> {
  ^bb0(%row: tensor<1xf64>, %carried: tensor<7xf32>):
    graph.check %valid else "a token is unknown" : tensor<5xi1>
    %next = math.tanh %carried : tensor<7xf32>
    graph.yield %next : tensor<7xf32>
  }
  return %y : tensor<7xf32>
}
