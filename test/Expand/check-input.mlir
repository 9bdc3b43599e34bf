// RUN: suffuse-opt %s --suffuse-check-input --split-input-file --verify-diagnostics

// An op that only the compiler writes.
// expected-error @+1 {{unsupported op 'dist.input' outside a function}}
dist.input @x "x" : tensor<7xf32>
func.func @main(%x: tensor<7xf32>) -> tensor<7xf32> {
  return %x : tensor<7xf32>
}

// -----

// expected-error @+1 {{values are tensors of static shape}}
func.func @scalar(%x: f32) -> f32 {
  return %x : f32
}

// -----

// expected-error @+1 {{values are tensors of static shape}}
func.func @dynamic_shape(%x: tensor<?xf32>) -> tensor<?xf32> {
  return %x : tensor<?xf32>
}

// -----

// expected-error @+1 {{write a layout with 'dist.constrain', not in the type}}
func.func @layout_in_the_type(%x: tensor<7xf32, "rows">) -> tensor<7xf32, "rows"> {
  return %x : tensor<7xf32, "rows">
}

// -----

// expected-error @+1 {{elements are f32, bf16, f16, f64, i32, i64 or i1}}
func.func @shorts(%x: tensor<7xi16>) -> tensor<7xi16> {
  return %x : tensor<7xi16>
}

// -----

// expected-error @+1 {{only a weight can come in 8 bits}}
func.func @bytes(%x: tensor<7xi8>) -> tensor<7xf32> {
  %y = arith.sitofp %x : tensor<7xi8> to tensor<7xf32>
  return %y : tensor<7xf32>
}

// -----

func.func @sum_in_8_bits() -> tensor<7xf32> {
  %w = graph.weight "w" : tensor<7xf8E4M3FN>
  // expected-error @+1 {{unsupported op 'arith.addf' in 8 bits; widen the weight first}}
  %s = arith.addf %w, %w : tensor<7xf8E4M3FN>
  %y = arith.extf %s : tensor<7xf8E4M3FN> to tensor<7xf32>
  return %y : tensor<7xf32>
}

// -----

// expected-error @+1 {{a tensor has at most 16 dimensions}}
func.func @seventeen_dimensions(%x: tensor<1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1xf32>) -> tensor<1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1xf32> {
  return %x : tensor<1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1xf32>
}

// -----

// expected-error @+1 {{a tensor has at least one element}}
func.func @no_elements(%x: tensor<7x0xf32>) -> tensor<7x0xf32> {
  return %x : tensor<7x0xf32>
}

// -----

// expected-error @+1 {{a tensor has at most 2^40 elements}}
func.func @too_many_elements(%x: tensor<1048577x1048576xf32>) -> tensor<1048577x1048576xf32> {
  return %x : tensor<1048577x1048576xf32>
}

// -----

func.func @every_unsupported_op_once(%x: tensor<7xf32>) -> tensor<7xf32> {
  // expected-error @+1 {{unsupported op 'math.atan'}}
  %a = math.atan %x : tensor<7xf32>
  // expected-error @+1 {{unsupported op 'arith.remf'}}
  %b = arith.remf %a, %x : tensor<7xf32>
  %again = math.atan %b : tensor<7xf32>
  // expected-error @+1 {{unsupported op 'arith.constant'}}
  %c = arith.constant sparse<[[1]], [1.0]> : tensor<7xf32>
  return %b : tensor<7xf32>
}

// -----

func.func @conv_in_f64(%x: tensor<1x1x7xf64>) -> tensor<1x1x1xf64> {
  // expected-error @+1 {{unsupported op 'graph.conv' in f64}}
  %y = graph.conv %x, %x : (tensor<1x1x7xf64>, tensor<1x1x7xf64>) -> tensor<1x1x1xf64>
  return %y : tensor<1x1x1xf64>
}

// -----

// expected-error @+1 {{a name must be a string that is not empty, not ""}}
func.func @empty_name(%x: tensor<7xf32> {graph.name = ""}) -> tensor<7xf32> {
  return %x : tensor<7xf32>
}

// -----

// expected-error @+1 {{the name "x" is given twice}}
func.func @name_given_twice(%x: tensor<7xf32> {graph.name = "x"}, %y: tensor<7xf32> {graph.name = "x"}) -> tensor<7xf32> {
  return %x : tensor<7xf32>
}

// -----

// expected-error @+1 {{the entry function returns nothing}}
func.func @no_results() {
  return
}

// -----

// expected-error @+1 {{@no_body needs a body of one block}}
func.func private @no_body()
func.func @main(%x: tensor<7xf32>) -> tensor<7xf32> {
  return %x : tensor<7xf32>
}

// -----

dist.mesh @mesh = <["h" = 3]>
// expected-error @+1 {{only the entry function's signature takes layouts; inside @layout_on_a_callee, use 'dist.constrain'}}
func.func private @layout_on_a_callee(%x: tensor<7xf32> {dist.layout = #dist.layout<@mesh, [{"h"}]>}) {
  return
}
func.func @main(%x: tensor<7xf32>) -> tensor<7xf32> {
  return %x : tensor<7xf32>
}

// -----

// expected-error @+1 {{expected a function named @main, or exactly one public function, but found 0}}
module @no_entry {
}

// -----

// Kernels round one way.
func.func @main(%x: tensor<7xf32>) -> tensor<7xf32> {
  // expected-error @+1 {{unsupported rounding mode}}
  %y = arith.truncf %x toward_zero : tensor<7xf32> to tensor<7xf16>
  return %x : tensor<7xf32>
}

// -----

// An attribute of a later phase.
func.func @main(%x: tensor<7xf32>) -> tensor<7xf32> {
  // expected-error @+1 {{"plan.order" is the compiler's to set}}
  %y = arith.negf %x {plan.order = 1} : tensor<7xf32>
  return %x : tensor<7xf32>
}

// -----

// One weight, two shapes.
func.func @main(%x: tensor<7xf32>) -> tensor<7xf32> {
  // expected-note @+1 {{here it is}}
  %a = graph.weight "w" : tensor<7xf32>
  // expected-error @+1 {{weight "w" has two shapes}}
  %b = graph.weight "w" : tensor<8xf32>
  return %x : tensor<7xf32>
}

// -----

// Only a reduction makes terms.
func.func @main(%x: tensor<7xf32>) -> tensor<7xf32> {
  // expected-error @+1 {{a constraint cannot make a value partial}}
  %y = dist.constrain %x : tensor<7xf32> to #dist.layout<@mesh, [{}], partial = sum {"h"}>
  return %x : tensor<7xf32>
}
dist.mesh @mesh = <["h" = 2]>
