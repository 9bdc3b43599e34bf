// RUN: suffuse-opt %s --suffuse-infer --suffuse-collect --suffuse-localise --suffuse-order \
// RUN:   --suffuse-fuse --suffuse-plan | FileCheck %s --check-prefix=ROUND
// RUN: sed s/round_robin/v/ %s | sed 's/stage 1 /stage 2 /' | suffuse-opt --dist-stream-stages \
// RUN:   | FileCheck %s --check-prefix=V

// The first rank passes each micro-batch on before it begins the next. It takes up the next step's
// first while the other rank still has this step's second.
// ROUND-LABEL: func @class0
// ROUND: plan.copy {{.*}} into %[[A:[0-9]+]]
// ROUND: plan.copy {{.*}} into %[[B:[0-9]+]]
// ROUND: plan.loop
// ROUND-NOT: plan.wait @route9
// ROUND: plan.wait @route8
// ROUND-NEXT: plan.launch
// ROUND: plan.start @route6 from
// ROUND: plan.wait @route9
// ROUND-NEXT: plan.launch
// ROUND: plan.start @route7 from
// ROUND-NEXT: plan.start @route8 into %[[A]]
// ROUND-NEXT: plan.start @route9 into %[[B]]
// ROUND-NEXT: }
// ROUND-LABEL: func @class1

// Under V, the second micro-batch ends each step in the next turn of the loop.
// V: graph.loop
// V: graph.if column 0 else_steps 1
// V: dist.stage 2 {{.*}} ["b"]
// V: dist.stage 0 {{.*}} ["a"]
// V: dist.stage 0 {{.*}} ["b"]
// V: dist.stage 2 {{.*}} ["a"]
// V-NOT: dist.stage
// V: } else {
// V: dist.stage 2 {{.*}} ["a"]
// V-NOT: dist.stage
// V: graph.yield
// V: graph.yield
// V: dist.stage 2 {{.*}} ["b"]
!t = tensor<5x5xf32>
dist.mesh @mesh = <["pp" = 2]>
dist.pipeline along "pp" placement "round_robin"
func.func @main(%x: !t, %y: !t, %w: !t) -> (!t, !t) {
  %table = graph.table steps 9 {
  ^bb0(%i: i64, %n: i64):
    %c = arith.sitofp %i : i64 to f64
    graph.yield %c : f64
  }
  %u, %v = graph.loop %table(%x, %y) : (!t, !t) -> (!t, !t) {
  ^bb0(%row: tensor<1xf64>, %a: !t, %b: !t):
    %a0 = dist.stage 0 (%a) names ["a"] : (!t) -> !t
    %b0 = dist.stage 0 (%b) names ["b"] : (!t) -> !t
    %a1 = graph.matmul %a0, %w : (!t, !t) -> !t
    %b1 = graph.matmul %b0, %w : (!t, !t) -> !t
    %a2 = dist.stage 1 (%a1) names ["a"] : (!t) -> !t
    %b2 = dist.stage 1 (%b1) names ["b"] : (!t) -> !t
    %a3 = graph.matmul %a2, %w : (!t, !t) -> !t
    %b3 = graph.matmul %b2, %w : (!t, !t) -> !t
    graph.yield %a3, %b3 : !t, !t
  }
  return %u, %v : !t, !t
}
