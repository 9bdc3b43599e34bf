"""The machine code that the CPU target generates."""

import importlib

from harness.tools import ROOT, Program


def test_a_norm_chain_is_one_kernel_of_vector_instructions(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "bench")
    disassembly = importlib.import_module("disassembly")
    program = Program(tmp_path, (ROOT / "bench" / "norm_chain.mlir").read_text())
    assert program.report["kernels"] == 1

    functions = disassembly.disassemble(disassembly.shared_object(program.bundle))
    loops = [loop for body in functions.values() for loop in disassembly.innermost_loops(body)]
    hottest = max(loops, key=len)
    # The rest count and branch.
    assert sum(instruction.is_vector() for instruction in hottest) > 0.9 * len(hottest)
