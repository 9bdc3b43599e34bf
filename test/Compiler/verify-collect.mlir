// RUN: suffuse-opt %s --split-input-file --verify-diagnostics --suffuse-verify="after=collect"

!rows = tensor<7xf32, #dist.layout<@mesh, [{"h"}]>>
!whole = tensor<7xf32, #dist.layout<@mesh, [{}]>>
dist.mesh @mesh = <["h" = 3]>
func.func @reshard_left(%x: !rows) {
  // expected-error @+1 {{should be gone after collect}}
  %y = dist.reshard %x : !rows -> !whole
  return
}

// -----

!rows = tensor<7xf32, #dist.layout<@mesh, [{"h"}]>>
dist.mesh @mesh = <["h" = 3]>
func.func @norm_of_one_shard(%x: !rows) {
  // expected-error @+1 {{normalises a split dimension without its moments}}
  %y = graph.norm rms 1 %x eps 0.0 : (!rows) -> !rows
  return
}
