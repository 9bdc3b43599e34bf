// RUN: suffuse-opt %s --split-input-file --verify-diagnostics --plan-verify-exchanges

!first = tensor<f64, #dist.layout<@mesh, [], root = {"pp"}>>
!second = tensor<f64, #dist.layout<@mesh, [], root = {"pp"} at 1>>
dist.mesh @mesh = <["pp" = 2]>
// expected-error @+1 {{the ranks do not agree on send @a: rank 1 holds a part, but never starts it}}
dist.route @a "send" because "" : !first -> !second
func.func @sender() attributes {dist.ranks = array<i64: 0>} {
  plan.start @a
  return
}
func.func @receiver() attributes {dist.ranks = array<i64: 1>} {
  return
}

// -----

!first = tensor<f64, #dist.layout<@mesh, [], root = {"pp"}>>
!second = tensor<f64, #dist.layout<@mesh, [], root = {"pp"} at 1>>
dist.mesh @mesh = <["pp" = 2]>
dist.route @a "send" because "" : !first -> !second
func.func @sender() attributes {dist.ranks = array<i64: 0>} {
  plan.start @a
  // expected-error @+1 {{rank 0 starts it twice}}
  plan.start @a
  return
}

// -----

!first = tensor<f64, #dist.layout<@mesh, [], root = {"pp"}>>
!second = tensor<f64, #dist.layout<@mesh, [], root = {"pp"} at 1>>
dist.mesh @mesh = <["pp" = 2]>
// expected-error @+1 {{they come to it and to others in different orders, and could wait for each other}}
dist.route @a "send" because "" : !first -> !second
dist.route @b "send" because "" : !second -> !first
func.func @one() attributes {dist.ranks = array<i64: 0>} {
  plan.start @a
  plan.start @b
  return
}
func.func @other() attributes {dist.ranks = array<i64: 1>} {
  plan.start @b
  plan.start @a
  return
}

// -----

!first = tensor<f64, #dist.layout<@mesh, [], root = {"pp"}>>
!second = tensor<f64, #dist.layout<@mesh, [], root = {"pp"} at 1>>
dist.mesh @mesh = <["pp" = 2]>
dist.route @a "send" because "" : !first -> !second
plan.table @table steps 3 {
^bb0(%step: i64, %steps: i64):
  plan.yield
}
func.func @once() attributes {dist.ranks = array<i64: 0>} {
  plan.start @a
  return
}
func.func @in_each_step() attributes {dist.ranks = array<i64: 1>} {
  %row = plan.buffer arena at 0 : memref<1xf64>
  plan.loop @table into %row : memref<1xf64> {
    // expected-error @+1 {{ranks 0 and 1 start it in different loops or branches}}
    plan.start @a
  }
  return
}

// -----

// The same order and the same counts, but one rank's second step waits for the other's second loop.
!first = tensor<f64, #dist.layout<@mesh, [], root = {"pp"}>>
!second = tensor<f64, #dist.layout<@mesh, [], root = {"pp"} at 1>>
dist.mesh @mesh = <["pp" = 2]>
// expected-error @+1 {{could wait for each other}}
dist.route @a "send" because "" : !first -> !second
dist.route @b "send" because "" : !second -> !first
plan.table @table steps 3 {
^bb0(%step: i64, %steps: i64):
  plan.yield
}
func.func @one_loop() attributes {dist.ranks = array<i64: 0>} {
  %row = plan.buffer arena at 0 : memref<1xf64>
  plan.loop @table into %row : memref<1xf64> {
    plan.start @a
    plan.start @b
  }
  return
}
func.func @two_loops() attributes {dist.ranks = array<i64: 1>} {
  %row = plan.buffer arena at 0 : memref<1xf64>
  plan.loop @table into %row : memref<1xf64> {
    plan.start @a
  }
  plan.loop @table into %row : memref<1xf64> {
    plan.start @b
  }
  return
}
