// RUN: suffuse-opt %s --split-input-file --verify-diagnostics --suffuse-verify="after=order"

dist.mesh @mesh = <["h" = 3]>
func.func @conv_of_channels_first(%x: tensor<1x3x7xf32>) {
  // expected-error @+1 {{needs a value in the order [0, 2, 1]}}
  %y = graph.conv %x, %x : (tensor<1x3x7xf32>, tensor<1x3x7xf32>) -> tensor<1x1x1xf32>
  return
}
