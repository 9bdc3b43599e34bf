"""The programs of one module share ranks and weights, and still go their own ways."""

import copy
import gc
import os
import threading

import pytest
import torch
from samples import Denoiser, assert_same, refused, run_python
from torch import nn

import suffuse
from suffuse import _runtime
from suffuse.support.tensors import check_readable, find_address, find_memory
from suffuse.weights.copies import copy_on_write

MESH = {"mesh": {"h": 2}, "layouts": [(None, None, "h", None)], "threads": 1}


def make_net(dtype=torch.float32):
    """Its weights are read in place, packed by a kernel, and packed by a library."""
    layers = nn.Conv2d(16, 32, 3, padding=1), nn.Conv2d(32, 32, 3, groups=2), nn.Linear(6, 200)
    return nn.Sequential(*layers).to(dtype)


def compile_both(module, **options):
    dtype = next(module.parameters()).dtype
    inputs = [torch.randn(batch, 16, 10, 8, dtype=dtype) for batch in (1, 2)]
    return [(suffuse.compile(module, (x,), **MESH, **options), x) for x in inputs]


def assert_computes(program, x, module):
    want = copy.deepcopy(module).double()(x.double())
    tolerance = 1e-5 if x.dtype == torch.float32 else 2.0**-6
    assert (program(x) - want).abs().max() <= tolerance * want.abs().max()


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_an_update_of_one_program_leaves_the_other(target, dtype):
    old, new = make_net(dtype), make_net(dtype)
    (first, x), (second, y) = compile_both(old, target=target)
    for state, other_state in (old, old), (new, old), (new, new), (old, new):
        first.update_weights(state.state_dict())
        assert_computes(first, x, state)
        second.update_weights(other_state.state_dict())
        assert_computes(second, y, other_state)
        assert_computes(first, x, state)
    del first
    gc.collect()
    assert_computes(second, y, new)


def test_a_later_program_takes_what_the_module_has_by_then():
    module, x = make_net(), torch.randn(1, 16, 10, 8)
    before, first = copy.deepcopy(module), suffuse.compile(module, (x,))
    module[0].weight.data.mul_(2)
    second = suffuse.compile(module, (x,))
    assert_computes(first, x, before)
    assert_computes(second, x, module)
    shared = {
        name for name, x in first._weights.values.items() if x is second._weights.values[name]
    }
    assert shared == set(module.state_dict()) - {"0.weight"}


def test_a_second_program_starts_no_threads():
    (first, x), (second, y) = compile_both(make_net())
    first(x)
    threads = set(os.listdir("/proc/self/task"))  # noqa: PTH208
    second(y)
    assert first._loaded.ranks is second._loaded.ranks
    assert set(os.listdir("/proc/self/task")) <= threads  # noqa: PTH208


def test_a_call_within_another_of_the_module_is_refused_even_while_a_thread_waits():
    module, inputs = Denoiser(), Denoiser.inputs()
    outer, inner = (suffuse.compile(module, inputs) for _ in range(2))
    waiter = threading.Thread(target=inner, args=inputs, daemon=True)

    def progress(*_):
        waiter.start()
        waiter.join(0.2)
        inner(*inputs)

    with refused("another program of its module"):
        outer(*inputs, progress=progress)
    waiter.join()
    assert_same(inner(*inputs), module(*inputs))


def test_only_the_weights_that_differ_are_sent(monkeypatch):
    module, x = make_net(), torch.randn(1, 16, 10, 8)
    program, sent = suffuse.compile(module, (x,), **MESH), []
    program(x)
    update = _runtime.Program.update_weights

    def spy(runtime, weights):
        sent.extend(port[0] for port, *_ in weights)
        update(runtime, weights)

    monkeypatch.setattr(_runtime.Program, "update_weights", spy)
    module[1].weight.data.neg_()
    program.update_weights(module.state_dict())
    assert sent == ["1.weight"]
    assert_computes(program, x, module)


def test_a_borrowed_weight_stays_in_place_and_keeps_its_value():
    """What a module on a GPU relies on, with the CPU's allocator."""
    weight = torch.arange(8.0)
    address, borrowed = weight.data_ptr(), copy_on_write(weight[2:])
    check_readable("it", weight)
    assert find_memory(weight) == find_memory(borrowed)
    assert find_address(borrowed) == address + 8
    weight.data.zero_()
    assert find_address(borrowed) == address + 8
    assert borrowed.tolist() == [2, 3, 4, 5, 6, 7]


WITHOUT_THE_COMPILER = """
import pathlib, sys, torch
sys.modules["suffuse._compiler"] = None
import suffuse

folder = pathlib.Path(sys.argv[1])
for name in "program", "rollout":
    inputs, want = torch.load(folder / f"{name}.pt")
    got = suffuse.load(folder / f"{name}.sfb")(*inputs, seed=1)
    assert torch.equal(getattr(got, "latents", got), want)
assert "MLIR" not in pathlib.Path("/proc/self/maps").read_text()
try:
    suffuse.compile(torch.nn.SiLU(), (torch.ones(2),))
except suffuse.Error as error:
    print(error)
"""


def test_saved_programs_run_without_the_compiler(tmp_path):
    module, inputs = Denoiser(), Denoiser.inputs()
    program = suffuse.compile(module, inputs)
    program.save(tmp_path / "program.sfb")
    torch.save((inputs, program(*inputs)), tmp_path / "program.pt")
    flow = {"_class_name": "FlowMatchEulerDiscreteScheduler"}
    sampler = suffuse.Sampler(lambda x, t: x.sin(), flow, shape=(2, 3), steps=3, solver="flow_sde")
    sampler.program.save(tmp_path / "rollout.sfb")
    torch.save(((), sampler(seed=1).latents), tmp_path / "rollout.pt")
    assert "this needs the compiler" in run_python(WITHOUT_THE_COMPILER, tmp_path)


def test_a_refusal_has_its_diagnostics_as_values():
    module, x = (
        nn.Sequential(nn.Softmax(0), nn.Flatten(0), nn.Unflatten(0, (3, 4))),
        torch.ones(4, 3),
    )
    with refused("strict") as caught:
        suffuse.compile(module, (x,), mesh={"h": 3}, layouts=[(None, "h")], strict=True)
    error, *notes = caught.value.diagnostics
    assert (error.is_note, error.file) == (False, __file__)
    assert str(caught.value).startswith(f"{__file__}:{error.line}: {error.message}\n")
    assert all(note.is_note for note in notes)
