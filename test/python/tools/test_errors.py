"""A mistake earns one message that names its cause, a failing exit status and no output."""

import os
import re
import signal
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save_file

from harness.tools import BIN, attempt, invoke

IR = """\
dist.mesh @mesh = <["h" = 2]>
!x = tensor<6x4xf32>
func.func @main(%field: !x) -> !x {
  %split = dist.constrain %field : !x to #dist.layout<@mesh, [{"h"}, {}]>
  %gain = graph.weight "layer.gain" : !x
  %y = arith.mulf %split, %gain : !x
  return %y : !x
}
"""
FIELD = np.arange(24, dtype=np.float32).reshape(6, 4)
COMPILE = ["suffuse-compile", "in.mlir", "-o", "out.sfb", "--report", "report.json"]
RUN = ["suffuse-run", "in.sfb", "--weights", "w.safetensors", "--input", "field=x.npy"]
RUN += ["-o", "out.npy", "--png", "out.png", "--report", "report.json"]

DAMAGE = {
    "empty": lambda data: b"",
    "cut_in_the_header": lambda data: data[:20],
    "cut_at_the_end": lambda data: data[:-5],
    "another_format": lambda data: b"not what its name says\n" * 20,
}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """A working directory in which COMPILE succeeds."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "in.mlir").write_text(IR)
    return tmp_path


@pytest.fixture
def runnable(folder):
    """Adds what RUN needs to succeed."""
    invoke("suffuse-compile", "in.mlir", "-o", "in.sfb")
    save_file({"layer.gain": FIELD}, "w.safetensors")
    np.save("x.npy", FIELD)


@pytest.fixture
def refused(folder):
    def contents():
        return {path.name: path.read_bytes() for path in folder.iterdir()}

    def refused(command, *patterns, **conditions):
        before = contents()
        process = attempt(*command, **conditions)
        # A negative status is a crash.
        assert process.returncode > 0, process.stderr
        errors = [line for line in process.stderr.splitlines() if "error:" in line]
        assert len(errors) == 1, process.stderr
        for pattern in patterns:
            assert re.search(pattern, errors[0]), process.stderr
        assert contents() == before

    return refused


def replaced(command, old, new):
    assert old in command
    return [new if word == old else word for word in command]


class TestCompile:
    def test_missing_file(self, refused):
        refused(replaced(COMPILE, "in.mlir", "absent.mlir"), "absent.mlir", "No such file")

    @pytest.mark.parametrize(
        ("old", "new", "line", "cause"),
        [
            ('{"h"}, {}', '{"depth"}, {}', 4, "depth"),
            ('{"h"}, {}', '{"h"}, {"h"}', 4, '"h"'),
            ('{"h"}, {}', '{"h"}', 4, "dim|rank"),
            ("<@mesh,", "<@other,", 4, "other"),
            ('"layer.gain" : !x', '"layer.gain" : tensor<6x5xf32>', 6, "6x5"),
            ('"layer.gain" : !x', '"layer.gain" : tensor<6x4xf64>', 6, "f64"),
            ("arith.mulf", "graph.fourier", 6, "graph.fourier"),
            ("arith.mulf", "math.atan2", 6, "math.atan2"),
            (
                "arith.mulf %split, %gain : !x",
                "graph.matmul %split, %gain : (!x, !x) -> !x",
                6,
                "4",
            ),
            ("%split, %gain", "%split %gain", 6, "expected"),
            ("%split, %gain", "%split, %gain#1073741824", 6, "at most 6 digits"),
        ],
        ids=[
            "unknown_axis",
            "axis_used_twice",
            "layout_of_another_rank",
            "unknown_mesh",
            "wrong_shape",
            "wrong_type",
            "unknown_op",
            "unsupported_op",
            "contraction_of_unequal_sizes",
            "syntax",
            "vast_result_number",
        ],
    )
    def test_faulty_ir(self, folder, refused, old, new, line, cause):
        assert old in IR
        (folder / "in.mlir").write_text(IR.replace(old, new))
        refused(COMPILE, rf"in\.mlir:{line}:\d+: error: .*({cause})")

    @pytest.mark.parametrize("shape", [f"{2**63 - 1}x4", f"{2**32}x{2**32}"])
    def test_a_split_tensor_whose_size_overflows(self, folder, refused, shape):
        (folder / "in.mlir").write_text(IR.replace("6x4", shape))
        refused(COMPILE, r"in\.mlir:\d+:\d+: error: .*at most 2\^40 elements")

    @pytest.mark.parametrize(
        ("tensor", "cause"), [("?x4xf32", r"static|dynamic"), ("6x4xf80", "f80")]
    )
    def test_unsupported_type(self, folder, refused, tensor, cause):
        ir = f"func.func @main(%x: tensor<{tensor}>) -> tensor<{tensor}> {{\n"
        (folder / "in.mlir").write_text(f"{ir}  return %x : tensor<{tensor}>\n}}\n")
        refused(COMPILE, rf"in\.mlir:1:\d+: error: .*({cause})")

    def test_truncated_ir(self, folder, refused):
        (folder / "in.mlir").write_text(IR[: IR.index("%gain :")])
        refused(COMPILE, r"in\.mlir:6:\d+: error: expected")

    @pytest.mark.parametrize("brackets", ["[]", "()", "{}", "<>"])
    def test_brackets_nested_past_the_limit(self, folder, refused, brackets):
        nest = brackets[0] * 100_000 + brackets[1] * 100_000
        (folder / "in.mlir").write_text(f"#deep = {nest}\n{IR}")
        refused(COMPILE, r"in\.mlir:1:265", "256")

    def test_the_limit_counts_neither_comments_nor_strings(self, folder, refused):
        def write(depth):
            decoy = "[" * 300
            nest = f'{"[" * depth}"{decoy}"{"]" * depth}'
            (folder / "in.mlir").write_text(f"// {decoy}\n#deep = {nest}\n{IR}")

        write(256)
        invoke(*COMPILE)
        write(257)
        refused(COMPILE, r"in\.mlir", "256")

    def test_no_entry_function(self, folder, refused):
        (folder / "in.mlir").write_text("")
        refused(COMPILE, r"in\.mlir", "main")

    @pytest.mark.parametrize(
        ("mesh", "cause"), [("depth=2", "depth"), ("h=0", "0"), ("h=two", "two")]
    )
    def test_faulty_mesh_option(self, refused, mesh, cause):
        refused([*COMPILE, "--mesh", mesh], cause)

    @pytest.mark.parametrize("file", ["out.sfb", "report.json"])
    def test_output_in_a_missing_folder(self, refused, file):
        refused(replaced(COMPILE, file, f"absent/{file}"), f"absent/{file}")

    @pytest.mark.parametrize("report", ["out.sfb", "./out.sfb"])
    def test_the_report_would_replace_the_bundle(self, refused, report):
        refused(replaced(COMPILE, "report.json", report), "report", r"out\.sfb")

    @pytest.mark.parametrize("file", ["out.sfb", "report.json"])
    def test_an_output_would_replace_the_input(self, refused, file):
        refused(replaced(COMPILE, file, "./in.mlir"), r"in\.mlir", "input")

    def test_an_earlier_output_survives(self, refused):
        invoke(*COMPILE)
        refused([*COMPILE, "--mesh", "depth=2"], "depth")

    def test_a_full_disk(self, folder, refused):
        invoke(*COMPILE)
        size = (folder / "out.sfb").stat().st_size
        refused(COMPILE, "cannot write", "too large", limit=f"--fsize={size - 1}")
        refused(COMPILE, "cannot write", "too large", limit="--fsize=100")
        refused(replaced(COMPILE, "report.json", "/dev/full"), "No space left")

    def test_too_many_ranks(self, refused):
        refused([*COMPILE, "--mesh", "h=65537"], "at most 65536 ranks")


@pytest.mark.usefixtures("runnable")
class TestRun:
    def test_without_a_mistake(self):
        invoke(*RUN)
        np.testing.assert_array_equal(np.load("out.npy"), FIELD * FIELD)

    @pytest.mark.parametrize("file", ["in.sfb", "w.safetensors", "x.npy"])
    def test_missing_file(self, folder, refused, file):
        (folder / file).unlink()
        refused(RUN, file, "No such file")

    @pytest.mark.parametrize("damage", DAMAGE)
    @pytest.mark.parametrize("file", ["in.sfb", "w.safetensors", "x.npy"])
    def test_damaged_file(self, folder, refused, file, damage):
        (folder / file).write_bytes(DAMAGE[damage]((folder / file).read_bytes()))
        refused(RUN, file)

    def test_one_flipped_bit_in_the_bundle(self, folder, refused):
        data = bytearray((folder / "in.sfb").read_bytes())
        data[len(data) // 2] ^= 1
        (folder / "in.sfb").write_bytes(data)
        refused(RUN, "in.sfb", "checksum|damaged")

    MISFITS = pytest.mark.parametrize(
        ("array", "cause"),
        [
            (FIELD.reshape(8, 3), r"8\D+3"),
            (FIELD.astype("i8"), "i64"),
            (FIELD.view("i4"), "i32"),
        ],
        ids=["shape", "i64", "i32"],
    )

    @MISFITS
    def test_input_does_not_fit(self, refused, array, cause):
        np.save("x.npy", array)
        refused(RUN, "field", cause)

    @MISFITS
    def test_weight_does_not_fit(self, refused, array, cause):
        save_file({"layer.gain": array}, "w.safetensors")
        refused(RUN, "layer.gain", cause)

    def test_absent_weight(self, refused):
        save_file({"layer.bias": FIELD}, "w.safetensors")
        refused(RUN, "layer.gain")

    def test_absent_input(self, refused):
        refused([word for word in RUN if word not in ("--input", "field=x.npy")], "field")

    def test_unknown_input(self, refused):
        refused([*RUN, "--input", "stranger=x.npy"], "stranger")

    @pytest.mark.parametrize("option", ["--steps", "--threads"])
    def test_negative_count(self, refused, option):
        refused([*RUN, f"{option}=-3"], option[2:-1], "-3")

    @pytest.mark.parametrize("file", ["out.npy", "out.png", "report.json"])
    def test_output_in_a_missing_folder(self, refused, file):
        refused(replaced(RUN, file, f"absent/{file}"), f"absent/{file}")

    def test_a_full_disk(self, folder, refused):
        # The limit also holds for the file in memory that the code is loaded from.
        large = np.tile(FIELD, (100, 100))
        (folder / "in.mlir").write_text(IR.replace("6x4", "600x400"))
        invoke("suffuse-compile", "in.mlir", "-o", "in.sfb")
        save_file({"layer.gain": large}, "w.safetensors")
        np.save("x.npy", large)
        invoke(*RUN)
        np.save("x.npy", -large)
        refused(RUN, r"cannot write 'out\.npy'", limit=f"--fsize={large.nbytes // 2}")
        refused(replaced(RUN, "report.json", "/dev/full"), "No space left")

    @pytest.mark.parametrize("file", ["out.png", "report.json"])
    def test_only_a_result_may_replace_an_input(self, refused, file):
        refused(replaced(RUN, file, "x.npy"), r"x\.npy", "also an input")
        invoke(*replaced(RUN, "out.npy", "x.npy"))
        np.testing.assert_array_equal(np.load("x.npy"), FIELD * FIELD)

    def test_an_index_in_place_of_the_weights(self, folder, refused):
        (folder / "w.safetensors").write_text('{"metadata": {}, "weight_map": {"a": "b"}}')
        refused(RUN, "index of a sharded checkpoint")

    @pytest.mark.skipif("ASAN_OPTIONS" in os.environ, reason="it needs a vast address space")
    def test_more_threads_than_fit(self, refused):
        refused([*RUN, "--threads", "2000"], "cannot start 4000 threads", limit=f"--as={2**31}")

    def test_an_interrupt(self, folder):
        invoke(*RUN)
        np.save("x.npy", -FIELD)
        before = {path: path.read_bytes() for path in folder.iterdir()}
        command = [BIN / RUN[0], *RUN[1:], "--repeat", "1000000", "--check-finite"]
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
            # It has begun once its ranks have threads.
            while len(list(Path(f"/proc/{process.pid}/task").iterdir())) < 3:
                assert process.poll() is None
                time.sleep(0.01)
            process.send_signal(signal.SIGINT)
            assert "error: " in process.communicate(timeout=60)[1]
        assert process.returncode == -signal.SIGINT
        assert {path: path.read_bytes() for path in folder.iterdir()} == before

    def test_stacks_too_small_for_kernels(self, refused):
        refused(RUN, "1024 KiB", "ulimit -s", limit="--stack=524288")
        small = {"OMP_STACKSIZE": "256K"}
        refused([*RUN, "--threads", "2"], "OMP_STACKSIZE", environment=small)
