import gc
import os
import shutil
import signal

import numpy as np
import pytest

pytest.register_assert_rewrite("harness")

from harness.compare import TOLERANCES, assert_near, assert_same_bits  # noqa: E402
from harness.graph import DTYPES, on_one_rank  # noqa: E402
from harness.targets import CPU, choose_cuda  # noqa: E402
from harness.tools import BIN, Program  # noqa: E402


def pytest_configure():
    # No test may pass on what another has compiled. Those of the cache turn it on.
    os.environ["SUFFUSE_CACHE_SIZE"] = "0"
    # Tests run side by side, so PyTorch's threads would spin on cores that others need.
    os.environ["OMP_WAIT_POLICY"] = "passive"
    # A shell's background jobs ignore SIGINT, and so would the tools that tests interrupt.
    signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_collection_finish():
    # Each full collection would go through all that PyTorch and diffusers have imported.
    gc.freeze()


def pytest_unconfigure():
    gc.unfreeze()


def pytest_terminal_summary(terminalreporter):
    if not shutil.which("ptxas"):
        terminalreporter.line("No ptxas on the path: no kernel was checked for register spills.")


@pytest.fixture(params=["cpu", "cuda"])
def target(request):
    return CPU if request.param == "cpu" else choose_cuda(BIN, request.node.nodeid)


@pytest.fixture
def compile_ir(tmp_path, target):
    return lambda ir, *flags, **mesh: Program(tmp_path, ir, mesh, target, flags)


@pytest.fixture
def execute(compile_ir):
    """Runs a Graph on one rank and then on its own mesh, and returns both runs."""

    def execute(graph, *results, flags=(), exact=False):
        ir = graph.ir(*(graph.cast(r, "f32") if r.dtype == "bf16" else r for r in results))
        both = ["--exact"] * exact
        programs = [compile_ir(on_one_rank(ir), *both), compile_ir(ir, *flags, *both)]
        return [program.run(graph.inputs, graph.weights, len(results)) for program in programs]

    return execute


@pytest.fixture
def check(execute):
    """Holds both runs of a Graph to its references, and returns the run on the mesh.

    If it is `exact`, they must also have the same bits.
    """

    def check(graph, *results, tolerance=None, scale=None, flags=(), exact=False):
        runs = execute(graph, *results, flags=flags, exact=exact)
        if exact:
            for one, many, file in zip(*(run.outputs for run in runs), runs[1].files, strict=True):
                assert_same_bits(many, one, str(file))
        for run in runs:
            for result, got, file in zip(results, run.outputs, run.files, strict=True):
                want, context = result.data.numpy(), f"{result} in {file}"
                if DTYPES[result.dtype].is_floating_point:
                    allowed = TOLERANCES[result.dtype] if tolerance is None else tolerance
                    assert_near(got, want, allowed, scale, context)
                else:
                    np.testing.assert_array_equal(got, want, context, strict=True)
        return runs[-1]

    return check
