"""The options of suffuse-compile that concern layouts."""

import json

import pytest

from harness.tools import attempt

PRODUCT = """\
dist.mesh @mesh = <["h" = 4]>
func.func @main(%x: tensor<4x256xf32>) -> tensor<4x1024xf32> {
  %w = graph.weight "w" : tensor<256x1024xf32>
  %y = graph.matmul %x, %w : (tensor<4x256xf32>, tensor<256x1024xf32>) -> tensor<4x1024xf32>
  return %y : tensor<4x1024xf32>
}
"""
ROWS = PRODUCT.replace("256xf32>)", '256xf32> {dist.layout = #dist.layout<@mesh, [{"h"}, {}]>})', 1)
SUM = """\
dist.mesh @mesh = <["h" = 2, "w" = 2]>
func.func @main(%x: tensor<8x6xf32> {dist.layout = #dist.layout<@mesh, [{"h"}, {"w"}]>})
    -> tensor<f32> {
  %y = graph.reduce sum %x dims [0, 1] : tensor<8x6xf32> -> tensor<f32>
  return %y : tensor<f32>
}
"""


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(ir, *options):
        (tmp_path / "in.mlir").write_text(ir)
        return attempt(
            "suffuse-compile", *options, "in.mlir", "-o", "out.sfb", "--report", "r.json"
        )

    return run


@pytest.fixture
def report(run, tmp_path):
    def report(ir, *options):
        process = run(ir, *options)
        assert (process.returncode, process.stdout) == (0, ""), process.stderr
        return json.loads((tmp_path / "r.json").read_text())

    return report


def test_auto_layout(report):
    whole = 2 * 4 * 256 * 1024
    assert report(PRODUCT, "--strict")["flops"] == [whole] * 4
    assert report(PRODUCT)["flops"] == [whole // 4] * 4
    assert report(PRODUCT, "--auto-layout")["flops"] == [whole // 4] * 4


def test_memory_limit(report):
    assert min(report(ROWS)["peak_bytes"]) >= 1 << 20
    assert max(report(ROWS, "--memory-limit", "0.5MiB")["peak_bytes"]) <= 1 << 19


@pytest.mark.parametrize(
    ("text", "size"), [("100", 100), ("1e3B", 1000), ("1.5 KiB", 1536), ("0.002MB", 2000)]
)
def test_sizes(run, text, size):
    assert f"memory limit of {size} bytes" in run(ROWS, "--memory-limit", text).stderr


def test_links(report):
    ir = """\
dist.mesh @mesh = <["h" = 2, "w" = 2]>
!x = tensor<1x8x32x32xf32>
func.func @main(%x: !x) -> !x {
  %w = graph.weight "w" : tensor<8x8x3x3xf32>
  %y = graph.conv %x, %w pad [1, 1] [1, 1] : (!x, tensor<8x8x3x3xf32>) -> !x
  %z = graph.conv %y, %w pad [1, 1] [1, 1] : (!x, tensor<8x8x3x3xf32>) -> !x
  return %z : !x
}
"""
    for fast, slow in ("hw", "wh"):
        links = ["--link", f"{fast}=1ns,1TB/s", "--link", f"{slow}=1s,1kB/s"]
        plan = report(ir, "--auto-layout", *links)
        assert slow not in {axis for each in plan["collectives"] for axis in each["axes"]}
        assert max(plan["flops"]) < 2 * 2 * 8 * 8 * 9 * 32 * 32


def test_strict_shows_the_constraint_to_write(run, report):
    error = run(SUM, "--strict").stderr
    assert error.startswith("in.mlir:4:8: error: strict mode:")
    fix = error.partition("in IR, through ")[2].splitlines()[0].replace("%x", "%y")
    fixed = SUM.replace("  return %y", f"  %z = {fix}\n  return %z")
    assert [each["kind"] for each in report(fixed, "--strict")["collectives"]] == ["all_reduce"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--memory-limit", "lots"], "--memory-limit: expected a size"),
        (["--memory-limit", "0"], 'given "0"'),
        (["--memory-limit", "1e30GB"], 'given "1e30GB"'),
        (["--link", "h"], 'as in h=5us,100GB/s, given "h"'),
        (["--link", "h=5us"], 'as in h=5us,100GB/s, given "h=5us"'),
        (["--link", "h=5GB/s,1us"], "--link: expected a latency"),
        (["--link", "h=5us,100Gb/s"], "--link: expected a bandwidth"),
        (["--link", "x=5us,1GB/s"], 'unknown mesh axis "x"'),
        (["--link", "h=5us,1GB/s"] * 2, '"h" has two links'),
    ],
)
def test_a_bad_value(run, tmp_path, options, message):
    process = run(SUM, *options)
    assert process.returncode == 1
    assert message in process.stderr
    assert not (tmp_path / "out.sfb").exists()


def test_explain_shows_roots_and_segments_and_escapes_names(run):
    ir = """\
dist.mesh @mesh = <["h" = 2]>
!x = tensor<12xf32>
#root = #dist.layout<@mesh, [{}], root = {"h"}>
#comb = #dist.layout<@mesh, [{"h": [0:1, 2:3, 4:5, 6:7, 8:9], [1:2, 3:4, 5:6, 7:8, 9:12]}]>
func.func @main(%x: !x {graph.name = "é\\1B[2J\\0A", dist.layout = #root})
    -> (!x {dist.layout = #comb}) {
  return %x : !x loc("a\\07.py":3:1)
}
"""
    assert run(ir, "--explain").stdout.splitlines()[1:] == [
        "  bytes  count  kind     axes  reason                      source",
        "     28      1  scatter  h     the result has this layout  a\\x07.py:3:1",
        "",
        "input é\\x1b[2J\\n f32[12]: on the root of h (rank 0)",
        "output result0 f32[12]: dimension 0 over h",
        "  0:1,2:3,...,8:9   rank 0",
        "  1:2,3:4,...,9:12  rank 1",
    ]


def test_a_second_mesh_is_refused_where_it_is_named(run):
    pin = '  %z = dist.constrain %w : tensor<256x1024xf32> to #dist.layout<@other, [{}, {"h"}]>\n'
    ir = ROWS.replace("  return", pin + "  return") + 'dist.mesh @other = <["h" = 4]>\n'
    unmet = run(ir).stderr
    met = run(ir.replace("constrain %w : tensor<256", "constrain %y : tensor<4")).stderr
    assert unmet.startswith("in.mlir:5:8: error: a program has one mesh, but this names a second")
    assert met.startswith("in.mlir:5:8: error: a program has one mesh, but values on different")
    assert "declare one mesh with all the axes" in met
