// RUN: not suffuse-opt %s --suffuse-verify="after=expand" 2>&1 \
// RUN:   | FileCheck %s --check-prefixes=EXPAND --implicit-check-not=error:
// RUN: not suffuse-opt %s --suffuse-verify="after=localise" 2>&1 \
// RUN:   | FileCheck %s --check-prefixes=EXPAND,LOCALISE --implicit-check-not=error:
// RUN: not suffuse-opt %s --suffuse-verify="after=fuse" 2>&1 \
// RUN:   | FileCheck %s --check-prefixes=EXPAND,LOCALISE,FUSE --implicit-check-not=error:
// RUN: not suffuse-opt %s --suffuse-verify="after=plan" 2>&1 \
// RUN:   | FileCheck %s --check-prefixes=EXPAND,LOCALISE,FUSE,PLAN --implicit-check-not=error:
// RUN: not suffuse-opt %s --suffuse-verify="after=emit" 2>&1 \
// RUN:   | FileCheck %s --check-prefixes=EXPAND,LOCALISE,FUSE,PLAN,EMIT --implicit-check-not=error:
// RUN: not suffuse-opt %s --suffuse-verify="after=lunch" 2>&1 \
// RUN:   | FileCheck %s --check-prefixes=UNKNOWN --implicit-check-not=error:

// Each phase removes one more op, and one run reports all that are left.
// UNKNOWN: error: unknown phase lunch

dist.mesh @mesh = <["h" = 3]>
func.func @main() {
  // EXPAND: error: 'sampler.noise' op should be gone after
  %x = sampler.noise normal : tensor<7x7xf32>
  // LOCALISE: error: 'graph.weight' op should be gone after
  %w = graph.weight "w" : tensor<7x7xf32>
  // FUSE: error: 'math.exp' op should be gone after
  %e = math.exp %x : tensor<7x7xf32>
  // PLAN: error: 'graph.matmul' op should be gone after
  %y = graph.matmul %e, %w : (tensor<7x7xf32>, tensor<7x7xf32>) -> tensor<7x7xf32>
  return
}

// EMIT: error: 'plan.kernel' op has no code
plan.kernel @kernel parallel [7] swept [] {
  plan.yield
}
