"""The package among the other things in a process: signals, threads, forks and libraries."""

import os

import pytest
from samples import run_python

from harness.tools import ROOT, Program
from write_ir import write_ir

WEIGHTS = ROOT / "examples" / "terrain" / "terrain.safetensors"


@pytest.fixture(scope="module")
def sampler(tmp_path_factory):
    """A bundle from IR, which a million steps keep busy for hours."""
    return Program(tmp_path_factory.getbasetemp(), write_ir(128, 128)).bundle


def test_ctrl_c_stops_a_call(sampler):
    # The timer's thread can only run if the call has released the GIL.
    script = """
import os, signal, sys, threading, suffuse
signal.signal(signal.SIGINT, signal.default_int_handler)
program = suffuse.load(*sys.argv[1:])
before = program(steps=2, seed=1)
try:
    threading.Timer(0.5, os.kill, (os.getpid(), signal.SIGINT)).start()
    program(steps=1_000_000)
except KeyboardInterrupt:
    print("stopped", program(steps=2, seed=1).equal(before))
"""
    assert run_python(script, sampler, WEIGHTS) == "stopped True\n"


def test_exit_during_a_call_on_another_thread(sampler):
    script = """
import sys, threading, time, suffuse
program = suffuse.load(*sys.argv[1:])
threading.Thread(target=lambda: program(steps=1_000_000), daemon=True).start()
time.sleep(1)
print("done")
"""
    assert run_python(script, sampler, WEIGHTS) == "done\n"


def test_a_forked_process_starts_its_own_ranks(sampler):
    script = """
import os, sys, suffuse
program = suffuse.load(*sys.argv[1:])
before = program(steps=2, seed=1).tolist()
if os.fork() == 0:
    print(program(steps=2, seed=1).tolist() == before)
    sys.exit()
print(os.wait()[1])
"""
    assert run_python(script, sampler, WEIGHTS) == "True\n0\n"


def test_fewer_threads_than_asked_for_do_all_the_work(monkeypatch):
    monkeypatch.setenv("OMP_THREAD_LIMIT", "2")
    script = """
import suffuse, torch
class Gram(torch.nn.Module):
    def forward(self, x):
        return x @ x.mT
x = torch.randn(8, 64, 64)
got = suffuse.compile(Gram(), (x,), threads=5)(x)
torch.testing.assert_close(got.double(), Gram()(x.double()), atol=1e-4, rtol=0)
"""
    run_python(script)


def test_each_rank_has_a_core_though_openmp_binds_threads(monkeypatch):
    monkeypatch.setenv("OMP_PROC_BIND", "true")
    cores = sorted(os.sched_getaffinity(0))
    script = """
import os, sys, suffuse, torch
x, ranks = torch.ones(999), int(sys.argv[1])
program = suffuse.compile(torch.nn.Tanh(), (x,), mesh={"x": ranks})
before = set(os.listdir("/proc/self/task"))
program(x)
started = set(os.listdir("/proc/self/task")) - before
print(sorted(core for thread in started for core in os.sched_getaffinity(int(thread))))
"""
    assert run_python(script, len(cores)) == f"{cores}\n"


@pytest.mark.parametrize(
    "order", ["suffuse, torch, triton", "torch, triton, suffuse", "triton, suffuse, torch"]
)
def test_import_order(order):
    pytest.importorskip("triton")
    # Triton's own LLVM is put to work between two compilations by ours.
    script = f"""
import {order}
from triton._C.libtriton import ir, llvm
def check():
    module, x = torch.nn.Linear(64, 64), torch.randn(64, 64)
    print(torch.allclose(suffuse.compile(module, (x,))(x), module(x), atol=1e-5))
check()
llvm.init_targets()
ir.load_dialects(ir.context())
check()
"""
    assert run_python(script) == "True\nTrue\n"
