// RUN: suffuse-opt %s --split-input-file --verify-diagnostics --suffuse-expand | FileCheck %s

// CHECK: dist.pipeline along "pp" placement "round_robin"
// CHECK: dist.stage 0 (%arg0) names ["value 0"]
// CHECK: dist.stage 0 (%arg1) names ["value 1"]
dist.mesh @mesh = <["pp" = 2]>
func.func @main(%x: tensor<3xf32>, %y: tensor<2xi32>) -> (tensor<3xf32>, tensor<2xi32>) {
  %a, %b = dist.stage 0 (%x, %y) : (tensor<3xf32>, tensor<2xi32>) -> (tensor<3xf32>, tensor<2xi32>)
  return %a, %b : tensor<3xf32>, tensor<2xi32>
}

// -----

func.func @count(%x: tensor<3xf32>) {
  // expected-error @+1 {{stage 1 expects 2 values, but is given 1}}
  %a, %b = dist.stage 1 (%x) : (tensor<3xf32>) -> (tensor<3xf32>, tensor<3xf32>)
  return
}

// -----

func.func @names(%x: tensor<3xf32>) {
  // expected-error @+1 {{stage 1 expects 1 values, but names 2}}
  %a = dist.stage 1 (%x) names ["h", "t"] : (tensor<3xf32>) -> tensor<3xf32>
  return
}

// -----

func.func @shape_before_dtype(%x: tensor<3xf32>, %y: tensor<2x5xf32>) {
  // expected-error @+1 {{stage 1 expects time to have the shape [2, 4], but is given [2, 5]}}
  %a, %b = dist.stage 1 (%x, %y) names ["h", "time"]
      : (tensor<3xf32>, tensor<2x5xf32>) -> (tensor<3xf32>, tensor<2x4xf16>)
  return
}

// -----

func.func @dtype(%x: tensor<3xf32>) {
  // expected-error @+1 {{stage 2 expects value 0 to have elements of 'bf16', but is given 'f32'}}
  %a = dist.stage 2 (%x) : (tensor<3xf32>) -> tensor<3xbf16>
  return
}

// -----

// expected-error @+1 {{expected the placement "round_robin" or "v", but got "zigzag"}}
dist.pipeline along "pp" placement "zigzag"

// -----

func.func @no_mesh(%x: tensor<3xf32>) -> tensor<3xf32> {
  // expected-error @+1 {{stages need the mesh axis "pp", but the program declares no mesh}}
  %a = dist.stage 0 (%x) : (tensor<3xf32>) -> tensor<3xf32>
  return %a : tensor<3xf32>
}

// -----

dist.mesh @mesh = <["pp" = 2]>
// expected-error @+1 {{stages need the mesh axis "p", but the mesh has ["pp"]}}
dist.pipeline along "p" placement "v"
func.func @no_axis(%x: tensor<3xf32>) -> tensor<3xf32> {
  return %x : tensor<3xf32>
}

// -----

dist.mesh @mesh = <["pp" = 2]>
dist.pipeline along "pp" placement "v"
// expected-error @+1 {{a program has one pipeline}}
dist.pipeline along "pp" placement "round_robin"
func.func @two_pipelines(%x: tensor<3xf32>) -> tensor<3xf32> {
  return %x : tensor<3xf32>
}

// -----

dist.mesh @mesh = <["pp" = 2]>
// expected-error @+1 {{a layout cannot name the mesh axis "pp", along which the stages lie}}
func.func @split(%x: tensor<3xf32> {dist.layout = #dist.layout<@mesh, [{"pp"}]>}) -> tensor<3xf32> {
  %a = dist.stage 0 (%x) : (tensor<3xf32>) -> tensor<3xf32>
  return %a : tensor<3xf32>
}

// -----

dist.mesh @mesh = <["pp" = 2]>
func.func @no_first_stage(%x: tensor<3xf32>) -> tensor<3xf32> {
  // expected-error @+1 {{no value enters stage 0, with which a pipeline begins}}
  %a = dist.stage 1 (%x) : (tensor<3xf32>) -> tensor<3xf32>
  return %a : tensor<3xf32>
}

// -----

dist.mesh @mesh = <["pp" = 2]>
func.func @placed_by_hand(%x: tensor<3xf32>) -> tensor<3xf32> {
  // expected-error @+1 {{a root other than position 0 is the compiler's to set}}
  %a = dist.constrain %x : tensor<3xf32> to #dist.layout<@mesh, [{}], root = {"pp"} at 1>
  return %a : tensor<3xf32>
}
