// RUN: suffuse-opt %s --graph-set-target="target=cuda" --graph-fold-upsampling --canonicalize \
// RUN:   | FileCheck %s
// RUN: suffuse-opt %s --graph-fold-upsampling | FileCheck %s --check-prefix=CPU

!low = tensor<1x8x5x7xbf16>
!high = tensor<1x8x10x14xbf16>
!filter = tensor<8x8x3x3xbf16>

// Each of the four phases has taps of its own, which are added in f32.
// CHECK-LABEL: func @doubled(
// CHECK-NOT: graph.resize
// CHECK: arith.addf {{.*}} : tensor<8x8x1x3xf32>
// CHECK: graph.conv %arg0, {{.*}} pad [1, 1] [0, 0] : ({{.*}}, tensor<8x8x2x2xbf16>)
// CHECK: graph.conv %arg0, {{.*}} pad [1, 0] [0, 1]
// CHECK: graph.conv %arg0, {{.*}} pad [0, 1] [1, 0]
// CHECK: graph.conv %arg0, {{.*}} pad [0, 0] [1, 1]
// CPU-LABEL: func @doubled(
// CPU-NEXT: graph.resize
func.func @doubled(%x: !low, %w: !filter) -> !high {
  %up = graph.resize nearest %x : !low -> !high
  %y = graph.conv %up, %w pad [1, 1] [1, 1] : (!high, !filter) -> !high
  return %y : !high
}

// CHECK-LABEL: func @doubled_in_two_steps(
// CHECK-NOT: graph.resize
// CHECK-COUNT-4: graph.conv %arg0
func.func @doubled_in_two_steps(%x: !low, %w: !filter) -> !high {
  %tall = graph.resize nearest %x : !low -> tensor<1x8x10x7xbf16>
  %up = graph.resize nearest %tall : tensor<1x8x10x7xbf16> -> !high
  %y = graph.conv %up, %w pad [1, 1] [1, 1] : (!high, !filter) -> !high
  return %y : !high
}

// CHECK-LABEL: func @tripled(
// CHECK-NEXT: graph.resize
func.func @tripled(%x: !low, %w: !filter) -> tensor<1x8x15x14xbf16> {
  %up = graph.resize nearest %x : !low -> tensor<1x8x15x14xbf16>
  %y = graph.conv %up, %w pad [1, 1] [1, 1]
      : (tensor<1x8x15x14xbf16>, !filter) -> tensor<1x8x15x14xbf16>
  return %y : tensor<1x8x15x14xbf16>
}

// CHECK-LABEL: func @dilated(
// CHECK-NEXT: graph.resize
func.func @dilated(%x: !low, %w: !filter) -> !high {
  %up = graph.resize nearest %x : !low -> !high
  %y = graph.conv %up, %w dilation [2, 2] pad [2, 2] [2, 2] : (!high, !filter) -> !high
  return %y : !high
}
