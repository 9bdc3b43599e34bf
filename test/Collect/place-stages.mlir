// RUN: suffuse-opt %s --suffuse-pipeline="until=collect" --mlir-print-local-scope \
// RUN:   | FileCheck %s --check-prefix=ROUND --implicit-check-not=dist.send
// RUN: sed s/round_robin/v/ %s | suffuse-opt --suffuse-pipeline="until=collect" \
// RUN:   --mlir-print-local-scope | FileCheck %s --check-prefix=V --implicit-check-not=dist.send
// RUN: suffuse-opt %s --suffuse-pipeline="until=collect mesh=pp=1" \
// RUN:   | FileCheck %s --check-prefix=ONE --implicit-check-not=root

// Four stages on two positions, with a skip connection from the first to the last.
// ROUND-DAG: graph.weight "first" {{.*}} root = {"pp"}>>
// ROUND-DAG: dist.send {{.*}} "stage 0 passes h to stage 1" {{.*}} root = {"pp"}>> -> {{.*}} at 1>>
// ROUND-DAG: dist.send {{.*}} "stage 1 passes h to stage 2" {{.*}} at 1>> -> {{.*}} root = {"pp"}>>
// ROUND-DAG: dist.send {{.*}} "stage 2 passes h to stage 3"
// ROUND-DAG: dist.send {{.*}} "stage 0 passes a skip connection to stage 3"
// ROUND-DAG: graph.weight "last" {{.*}} at 1>>

// Under V it stays on its rank, and so does the turn.
// V-DAG: dist.send {{.*}} "stage 0 passes h to stage 1"
// V-DAG: dist.send {{.*}} "stage 2 passes h to stage 3" {{.*}} at 1>> -> {{.*}} root = {"pp"}>>
// V-DAG: graph.weight "last" {{.*}} root = {"pp"}>>

// ONE: graph.matmul
!t = tensor<5x5xf32>
dist.mesh @mesh = <["pp" = 2]>
dist.pipeline along "pp" placement "round_robin"
func.func @main(%x: !t) -> !t {
  %first = graph.weight "first" : !t
  %last = graph.weight "last" : !t
  %x0 = dist.stage 0 (%x) : (!t) -> !t
  %skip = graph.matmul %x0, %first : (!t, !t) -> !t
  %a = math.tanh %skip : !t
  %x1 = dist.stage 1 (%a) names ["h"] : (!t) -> !t
  %b = math.sin %x1 : !t
  %x2 = dist.stage 2 (%b) names ["h"] : (!t) -> !t
  %c = math.cos %x2 : !t
  %x3 = dist.stage 3 (%c) names ["h"] : (!t) -> !t
  %d = graph.matmul %x3, %last : (!t, !t) -> !t
  %y = arith.addf %d, %skip : !t
  return %y : !t
}
