"""The machine code that the CPU target generates."""

import numpy as np

from harness import disassembly
from harness.compare import assert_near
from harness.graph import Graph
from harness.tools import ROOT, Program, attempt


def test_a_norm_chain_is_one_kernel_of_vector_instructions(tmp_path):
    program = Program(tmp_path, (ROOT / "bench" / "norm_chain.mlir").read_text())
    assert program.report["kernels"] == 1

    functions = disassembly.disassemble(disassembly.shared_object(program.bundle))
    loops = [loop for body in functions.values() for loop in disassembly.innermost_loops(body)]
    hottest = max(loops, key=len)
    # The rest count and branch.
    assert sum(instruction.is_vector() for instruction in hottest) > 0.9 * len(hottest)


def test_the_largest_tiles_fit_the_smallest_stack(tmp_path):
    g = Graph(h=1)
    deep = g.input(g.random((1, 1, 64, 4096)) / 8)
    wide = g.conv(g.input((1, 256, 32, 32)), g.input((256, 256, 3, 3)))
    results = [g.attention(deep, deep, deep), wide]
    arguments = [Program(tmp_path, g.ir(*results)).bundle]
    for name, array in g.inputs.items():
        np.save(tmp_path / f"{name}.npy", array)
        arguments.append(f"--input={name}={tmp_path / name}.npy")
    arguments += [f"--output={tmp_path}/{index}.npy" for index in range(2)]
    assert attempt("suffuse-run", *arguments, limit="--stack=1048576").returncode == 0
    for index, result in enumerate(results):
        assert_near(np.load(tmp_path / f"{index}.npy"), result.data.numpy(), 1e-5)
