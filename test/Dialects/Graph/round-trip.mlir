// RUN: suffuse-opt %s --mlir-print-op-generic | suffuse-opt --mlir-print-local-scope | FileCheck %s

func.func @sources() {
  // CHECK: graph.weight "up.0.weight" : tensor<3x5xbf16>
  %weight = graph.weight "up.0.weight" : tensor<3x5xbf16>
  // CHECK: graph.seed : tensor<i64>
  %seed = graph.seed : tensor<i64>
  // CHECK: graph.iota strides [5, -1] : tensor<3x5xi64>
  %i = graph.iota strides [5, -1] : tensor<3x5xi64>
  // CHECK: graph.random normal seed %{{.+}} sample %{{.+}} step %{{.+}} stream %{{.+}} element %{{.+}} : tensor<3x5xi64> -> tensor<3x5xf32>
  %normal = graph.random normal seed %i sample %i step %i stream %i element %i : tensor<3x5xi64> -> tensor<3x5xf32>
  // CHECK: graph.random uniform seed %{{.+}} sample %{{.+}} step %{{.+}} stream %{{.+}} element %{{.+}} : tensor<3x5xi64> -> tensor<3x5xf32>
  %uniform = graph.random uniform seed %i sample %i step %i stream %i element %i : tensor<3x5xi64> -> tensor<3x5xf32>
  return
}

func.func @views(%x: tensor<3x5xf32>) {
  // CHECK: graph.reshape %{{.+}} : tensor<3x5xf32> -> tensor<15xf32>
  %flat = graph.reshape %x : tensor<3x5xf32> -> tensor<15xf32>
  // CHECK: graph.transpose %{{.+}} dims [1, 0] : tensor<3x5xf32> -> tensor<5x3xf32>
  %turned = graph.transpose %x dims [1, 0] : tensor<3x5xf32> -> tensor<5x3xf32>
  // CHECK: graph.broadcast %{{.+}} dims [0, 2] : tensor<3x5xf32> -> tensor<3x7x5xf32>
  %wide = graph.broadcast %x dims [0, 2] : tensor<3x5xf32> -> tensor<3x7x5xf32>
  // CHECK: graph.slice %{{.+}} start [1, 0] step [1, 2] : tensor<3x5xf32> -> tensor<2x3xf32>
  %part = graph.slice %x start [1, 0] step [1, 2] : tensor<3x5xf32> -> tensor<2x3xf32>
  // CHECK: graph.resize nearest %{{.+}} : tensor<3x5xf32> -> tensor<7x5xf32>
  %large = graph.resize nearest %x : tensor<3x5xf32> -> tensor<7x5xf32>
  // CHECK: graph.resize nearest %{{.+}} by [1, 1] over [2, 1] phase [1, 0] : tensor<3x5xf32> -> tensor<5x5xf32>
  %shard = graph.resize nearest %x by [1, 1] over [2, 1] phase [1, 0] : tensor<3x5xf32> -> tensor<5x5xf32>
  // CHECK: graph.concat %{{.+}}, %{{.+}} dim 1 : (tensor<3x5xf32>, tensor<3x5xf32>) -> tensor<3x10xf32>
  %both = graph.concat %x, %x dim 1 : (tensor<3x5xf32>, tensor<3x5xf32>) -> tensor<3x10xf32>
  return
}

func.func @reductions(%x: tensor<2x6xf32>, %w: tensor<6xf32>) {
  // CHECK: graph.reduce sum %{{.+}} dims [0, 1] : tensor<2x6xf32> -> tensor<f32>
  %sum = graph.reduce sum %x dims [0, 1] : tensor<2x6xf32> -> tensor<f32>
  // CHECK: graph.reduce mean %{{.+}} dims [0] : tensor<2x6xf32> -> tensor<6xf32>
  %mean = graph.reduce mean %x dims [0] : tensor<2x6xf32> -> tensor<6xf32>
  // CHECK: graph.reduce max %{{.+}} dims [1] : tensor<2x6xf32> -> tensor<2xf32>
  %max = graph.reduce max %x dims [1] : tensor<2x6xf32> -> tensor<2xf32>
  // CHECK: graph.reduce min %{{.+}} dims [1] : tensor<2x6xf32> -> tensor<2xf32>
  %min = graph.reduce min %x dims [1] : tensor<2x6xf32> -> tensor<2xf32>
  // CHECK: graph.moments layer 1 %{{.+}} : tensor<2x6xf32> -> tensor<2x3xf64>
  %m = graph.moments layer 1 %x : tensor<2x6xf32> -> tensor<2x3xf64>
  // CHECK: graph.reduce moments %{{.+}} dims [0] : tensor<2x3xf64> -> tensor<3xf64>
  %merged = graph.reduce moments %m dims [0] : tensor<2x3xf64> -> tensor<3xf64>
  // CHECK: graph.norm rms 1 %{{.+}} weight %{{.+}} eps 1.000000e-05 : (tensor<2x6xf32>, tensor<6xf32>) -> tensor<2x6xf32>
  %rms = graph.norm rms 1 %x weight %w eps 1.000000e-05 : (tensor<2x6xf32>, tensor<6xf32>) -> tensor<2x6xf32>
  // CHECK: graph.norm layer 1 %{{.+}} moments %{{.+}} eps 0.000000e+00 : (tensor<2x6xf32>, tensor<2x3xf64>) -> tensor<2x6xf32>
  %layer = graph.norm layer 1 %x moments %m eps 0.000000e+00 : (tensor<2x6xf32>, tensor<2x3xf64>) -> tensor<2x6xf32>
  // CHECK: graph.norm group 3 %{{.+}} bias %{{.+}} eps 1.000000e-05 : (tensor<2x6xf32>, tensor<6xf32>) -> tensor<2x6xf32>
  %group = graph.norm group 3 %x bias %w eps 1.000000e-05 : (tensor<2x6xf32>, tensor<6xf32>) -> tensor<2x6xf32>
  return
}

!signal = tensor<1x2x7xf32>
!filter = tensor<5x2x3xf32>
func.func @products(%x: !signal, %m: tensor<7x3xf32>, %w: !filter, %b: tensor<5xf32>) {
  // CHECK: graph.matmul %{{.+}}, %{{.+}} : ({{.+}}, tensor<7x3xf32>) -> tensor<1x2x3xf32>
  %product = graph.matmul %x, %m : (!signal, tensor<7x3xf32>) -> tensor<1x2x3xf32>
  // CHECK: graph.conv %{{.+}}, %{{.+}} : ({{.+}}, {{.+}}) -> tensor<1x5x5xf32>
  %plain = graph.conv %x, %w : (!signal, !filter) -> tensor<1x5x5xf32>
  // CHECK: graph.conv %{{.+}}, %{{.+}} bias %{{.+}} stride [2] dilation [3] pad [4] [0] : ({{.+}}, {{.+}}, tensor<5xf32>) -> tensor<1x5x3xf32>
  %full = graph.conv %x, %w bias %b stride [2] dilation [3] pad [4] [0] : (!signal, !filter, tensor<5xf32>) -> tensor<1x5x3xf32>
  return
}

func.func @loop(%x: tensor<7xf32>) {
  // CHECK: graph.table steps 3 resizable(%{{.+}} : tensor<7xf32>) {
  %table = graph.table steps 3 resizable(%x : tensor<7xf32>) {
  ^bb0(%i: i64, %n: i64, %given: tensor<7xf32>):
    %c = arith.sitofp %i : i64 to f64
    // CHECK: graph.yield %{{.+}} : f64
    graph.yield %c : f64
  }
  // CHECK: graph.first_rows %{{.+}} : tensor<1x1xf64>
  %first = graph.first_rows %table : tensor<1x1xf64>
  // CHECK: graph.loop %{{.+}}(%{{.+}}) : (tensor<7xf32>) -> tensor<7xf32> {
  %y = graph.loop %table(%x) : (tensor<7xf32>) -> tensor<7xf32> {
  ^bb0(%row: tensor<1xf64>, %carried: tensor<7xf32>):
    // CHECK: graph.if column 0 else_steps 1 -> tensor<7xf32> {
    %next = graph.if column 0 else_steps 1 -> tensor<7xf32> {
      // CHECK: graph.yield %{{.+}} : tensor<7xf32>
      graph.yield %carried : tensor<7xf32>
    // CHECK: } else {
    } else {
      // CHECK: graph.yield %{{.+}} : tensor<7xf32>
      graph.yield %x : tensor<7xf32>
    }
    // CHECK: graph.yield %{{.+}} : tensor<7xf32>
    graph.yield %next : tensor<7xf32>
  }
  return
}

func.func @indexing_and_attention(%q: tensor<1x4x5x8xf32>, %i: tensor<5xi64>) {
  // CHECK: graph.reverse %{{.+}} dims [1, 3] : tensor<1x4x5x8xf32>
  %reverse = graph.reverse %q dims [1, 3] : tensor<1x4x5x8xf32>
  // CHECK: graph.gather %{{.+}}, %{{.+}} dim 2
  %gather = graph.gather %q, %i dim 2 : (tensor<1x4x5x8xf32>, tensor<5xi64>) -> tensor<1x4x5x8xf32>
  // CHECK: graph.gather along %{{.+}}, %{{.+}} dim 0
  %along = graph.gather along %i, %i dim 0 : (tensor<5xi64>, tensor<5xi64>) -> tensor<5xi64>
  // CHECK: graph.scatter max %{{.+}}, %{{.+}}, %{{.+}} dim 2
  %scatter = graph.scatter max %q, %i, %q dim 2
      : (tensor<1x4x5x8xf32>, tensor<5xi64>, tensor<1x4x5x8xf32>) -> tensor<1x4x5x8xf32>
  // CHECK: graph.attention %{{.+}} upto %{{.+}} scale 5.0
  %attention = graph.attention %q, %q, %q upto %i scale 5.0
      : (tensor<1x4x5x8xf32>, tensor<1x4x5x8xf32>, tensor<1x4x5x8xf32>, tensor<5xi64>) -> tensor<1x4x5x8xf32>
  return
}
