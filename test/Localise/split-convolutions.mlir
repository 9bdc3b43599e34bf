// RUN: suffuse-opt %s --graph-set-target="target=cuda" --graph-fit-libraries="max-elements=1000" \
// RUN:   | FileCheck %s

!filter = tensor<8x8x3x3xbf16>

// CHECK-LABEL: func @by_samples(
// CHECK-COUNT-2: graph.conv {{.*}} pad [1, 1] [1, 1] {{.*}} -> tensor<1x8x10x10xbf16>
// CHECK: graph.concat {{.*}} dim 0
func.func @by_samples(%x: tensor<2x8x10x10xbf16>, %w: !filter) -> tensor<2x8x10x10xbf16> {
  %y = graph.conv %x, %w pad [1, 1] [1, 1]
      : (tensor<2x8x10x10xbf16>, !filter) -> tensor<2x8x10x10xbf16>
  return %y : tensor<2x8x10x10xbf16>
}

// Each part reads one row of the other, and is padded only at the tensor's own edge.
// CHECK-LABEL: func @by_rows(
// CHECK: %[[TOP:.+]] = graph.slice %arg0 start [0, 0, 0, 0] {{.*}} -> tensor<1x8x11x10xbf16>
// CHECK: graph.conv %[[TOP]], %arg1 pad [1, 1] [0, 1]
// CHECK: %[[BOTTOM:.+]] = graph.slice %arg0 start [0, 0, 9, 0] {{.*}} -> tensor<1x8x11x10xbf16>
// CHECK: graph.conv %[[BOTTOM]], %arg1 pad [0, 1] [1, 1]
// CHECK: graph.concat {{.*}} dim 2
func.func @by_rows(%x: tensor<1x8x20x10xbf16>, %w: !filter) -> tensor<1x8x20x10xbf16> {
  %y = graph.conv %x, %w pad [1, 1] [1, 1]
      : (tensor<1x8x20x10xbf16>, !filter) -> tensor<1x8x20x10xbf16>
  return %y : tensor<1x8x20x10xbf16>
}
