// RUN: suffuse-opt %s --split-input-file --verify-diagnostics

func.func @exact_maximum(%x: tensor<7xf32>) {
  // expected-error @+1 {{can be exact only as a sum of f32 or f64}}
  %y = graph.reduce max %x dims [0] exact : tensor<7xf32> -> tensor<f32>
  return
}

// -----

func.func @merging_floats(%x: tensor<7x5xf32>) {
  // expected-error @+1 {{merges sums of digits, kept along the last dimension}}
  %y = graph.reduce digits %x dims [0] : tensor<7x5xf32> -> tensor<5xf32>
  return
}

// -----

func.func @too_wide(%x: tensor<7xf32>) {
  // expected-error @+1 {{expects a width between 1 and 51}}
  %y = graph.digit_sums %x dims [0] width 52 : tensor<7xf32> -> tensor<5xi64>
  return
}

// -----

func.func @no_place(%x: tensor<3xi64>) {
  // expected-error @+1 {{expects a last dimension of 4 or more}}
  %y = graph.from_digits %x width 40 : tensor<3xi64> -> tensor<f64>
  return
}
