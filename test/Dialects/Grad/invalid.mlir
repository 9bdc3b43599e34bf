// RUN: suffuse-opt %s --split-input-file --verify-diagnostics

!x = tensor<4xf32>
func.func @flags(%x: !x, %present: tensor<2xi1>) {
  // expected-error @+1 {{expects to be told of each output whether it is present}}
  %dx = grad.vjp(%x : !x) by(%x) for(%x : !x) if %present : tensor<2xi1>
  return
}

// -----

!x = tensor<4xf32>
func.func @no_cotangent(%x: !x) {
  // expected-error @+1 {{expects its body to take a cotangent for each result}}
  %y = grad.custom(%x : !x) from(%x : !x) {
    grad.yield %x : !x
  }
  return
}

// -----

!x = tensor<4xf32>
func.func @too_few_gradients(%x: !x) {
  // expected-error @+1 {{expects its body to yield a gradient for each input}}
  %y = grad.custom(%x : !x) from(%x, %x : !x, !x) {
  ^bb0(%g: !x):
    grad.yield %g : !x
  }
  return
}

// -----

func.func @other_channels(%x: tensor<1x3x5xf32>, %w: tensor<2x4x3xf32>) {
  // expected-error @+1 {{expects an input with the result's batch and the filter's outputs}}
  %y = grad.conv_transpose %x, %w stride [2] dilation [1] pad [1]
      : (tensor<1x3x5xf32>, tensor<2x4x3xf32>) -> tensor<1x4x9xf32>
  return
}

// -----

func.func @bias_of_inputs(%x: tensor<1x2x5xf32>, %w: tensor<2x4x3xf32>, %b: tensor<2xf32>) {
  // expected-error @+1 {{expects a bias for each channel of its result}}
  %y = grad.conv_transpose %x, %w bias %b stride [2] dilation [1] pad [1]
      : (tensor<1x2x5xf32>, tensor<2x4x3xf32>, tensor<2xf32>) -> tensor<1x4x9xf32>
  return
}
