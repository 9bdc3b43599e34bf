// RUN: suffuse-opt %s --mlir-print-op-generic | suffuse-opt --mlir-print-local-scope | FileCheck %s

// CHECK: plan.kernel @rows parallel [3] swept [5] rowwise {
plan.kernel @rows parallel [3] swept [5] rowwise {
^bb0(%in: memref<15xf32>, %out: memref<3xf32>):
  %mask = arith.constant true
  // CHECK: plan.index [(d0) -> (d0 floordiv 2)]
  %row = plan.index [(d0) -> (d0 floordiv 2)]
  // CHECK: plan.sweep (sum f32, max f32) {
  %r:2 = plan.sweep (sum f32, max f32) {
    // CHECK: plan.load %{{.+}} [(d0, d1) -> (d0 * 5 + d1)] if %{{.+}} : memref<15xf32>
    %x = plan.load %in [(d0, d1) -> (d0 * 5 + d1)] if %mask : memref<15xf32>
    // CHECK: plan.yield %{{.+}}, %{{.+}} : f32, f32
    plan.yield %x, %x : f32, f32
  }
  // CHECK: plan.store %{{.+}}, %{{.+}} [(d0) -> (d0)] : memref<3xf32>
  plan.store %r#0, %out [(d0) -> (d0)] : memref<3xf32>
  // CHECK: plan.yield
  plan.yield
}

func.func @tensors(%x: tensor<3x5xf32>) {
  // CHECK: plan.prepare -> tensor<3x5xf32> {
  %prepared = plan.prepare -> tensor<3x5xf32> {
    // CHECK: plan.reorder %{{.+}} {plan.order = [array<i64: 1, 0>]} : tensor<3x5xf32>
    %turned = plan.reorder %x {plan.order = [array<i64: 1, 0>]} : tensor<3x5xf32>
    // CHECK: plan.yield %{{.+}} : tensor<3x5xf32>
    plan.yield %turned : tensor<3x5xf32>
  }
  // CHECK: plan.alias %{{.+}} at 10 : tensor<3x5xf32> -> tensor<5xf32>
  %row = plan.alias %x at 10 : tensor<3x5xf32> -> tensor<5xf32>
  // CHECK: plan.dispatch @rows(%{{.+}}) : (tensor<3x5xf32>) -> tensor<3xf32>
  %sums = plan.dispatch @rows(%x) : (tensor<3x5xf32>) -> tensor<3xf32>
  return
}

// CHECK: plan.constant @ramp = dense<[1, 2, 3]> : tensor<3xi32>
plan.constant @ramp = dense<[1, 2, 3]> : tensor<3xi32>
// CHECK: plan.table @table steps 3 resizable {
plan.table @table steps 3 resizable {
^bb0(%i: i64, %n: i64):
  %c = arith.sitofp %i : i64 to f64
  // CHECK: plan.yield %{{.+}} : f64
  plan.yield %c : f64
}

!cube = memref<1x1x1xf32>
func.func @instructions(%a: !cube, %row: memref<1xf64>) {
  // CHECK: plan.buffer port @input at 0 : memref<3x5xf32>
  %x = plan.buffer port @input at 0 : memref<3x5xf32>
  // CHECK: plan.buffer arena at 64 : memref<3xf32>
  %y = plan.buffer arena at 64 : memref<3xf32>
  // CHECK: plan.buffer constant @ramp at 0 : memref<3xi32>
  %ramp = plan.buffer constant @ramp at 0 : memref<3xi32>
  // CHECK: plan.buffer rank_values at 8 : memref<i64>
  %offset = plan.buffer rank_values at 8 : memref<i64>
  // CHECK: plan.buffer seed at 0 : memref<i64>
  %seed = plan.buffer seed at 0 : memref<i64>
  // CHECK: plan.launch @rows(%{{.+}}, %{{.+}}) : memref<3x5xf32>, memref<3xf32>
  plan.launch @rows(%x, %y) : memref<3x5xf32>, memref<3xf32>
  // CHECK: plan.call "matmul"(%{{.+}}, %{{.+}}) prepared [1] into %{{.+}} : ({{.+}}, {{.+}}) -> {{.+}}
  plan.call "matmul"(%a, %a) prepared [1] into %a : (!cube, !cube) -> !cube
  // CHECK: plan.call "conv"(%{{.+}}, %{{.+}}, %{{.+}}) into %{{.+}} with {pad_low = array<i64: 1>, strides = array<i64: 2>} : ({{.+}}, {{.+}}, memref<3xf32>) -> {{.+}}
  plan.call "conv"(%a, %a, %y) into %a with {pad_low = array<i64: 1>, strides = array<i64: 2>} : (!cube, !cube, memref<3xf32>) -> !cube
  // CHECK: plan.fill_table @table(%{{.+}} : memref<3xf32>)
  plan.fill_table @table(%y : memref<3xf32>)
  // CHECK: plan.first_rows @table into %{{.+}} : memref<1xf64>
  plan.first_rows @table into %row : memref<1xf64>
  // CHECK: plan.loop @table into %{{.+}} : memref<1xf64> {
  plan.loop @table into %row : memref<1xf64> {
    // CHECK: plan.if column 0 else_steps 1 {
    plan.if column 0 else_steps 1 {
      // CHECK: plan.start @route from %{{.+}} : memref<3xf32> into %{{.+}} : memref<3x5xf32>
      plan.start @route from %y : memref<3xf32> into %x : memref<3x5xf32>
      // CHECK: plan.wait @route
      plan.wait @route
    // CHECK: } else {
    } else {
      // CHECK: plan.copy %{{.+}} into %{{.+}} : memref<1x1x1xf32>
      plan.copy %a into %a : memref<1x1x1xf32>
    }
  }
  return
}

// CHECK: plan.attention @attend(memref<1x1x3x2xf16>, {{.*}}) upto -> memref<1x1x3x2xf16> scale 5.0{{.*}} tasks 1 threads 32
plan.attention @attend(memref<1x1x3x2xf16>, memref<1x1x3x2xf16>, memref<1x1x3x2xf16>) upto
    -> memref<1x1x3x2xf16> scale 5.0 tasks 1 threads 32

// CHECK: plan.scatter @add sum(memref<1x5x3xf32>, memref<7xi64>) tasks 1 threads 32
plan.scatter @add sum(memref<1x5x3xf32>, memref<7xi64>) tasks 1 threads 32
