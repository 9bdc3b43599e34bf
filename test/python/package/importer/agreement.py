"""Holds compiled calls to PyTorch in float64, and notes which entries of the table they used."""

import copy
import dataclasses
import random
from contextlib import contextmanager
from unittest import mock

import torch
from torch.utils._pytree import tree_leaves, tree_map

import suffuse
from suffuse.importer.table import COMPLEX_TABLE, TABLE

# As shares of a result's largest finite value.
TOLERANCES = {
    torch.float64: 1e-13,
    torch.float32: 1e-5,
    torch.bfloat16: 2.0**-7,
    torch.float16: 2.0**-10,
}


def op_name(overload, table=TABLE):
    """ "aten.add.Tensor" is add, or complex:add, and "prims.iota.default" is prims.iota."""
    name = overload.removeprefix("aten.").rpartition(".")[0]
    return name if table is TABLE else f"complex:{name}"


@contextmanager
def recording_entries():
    used = set()

    def spy(name, entry):
        def lower(*args, **kwargs):
            used.add(name)
            return entry.lower(*args, **kwargs)

        return dataclasses.replace(entry, lower=lower)

    def spied(table):
        return mock.patch.dict(table, {k: spy(op_name(k, table), e) for k, e in table.items()})

    with spied(TABLE), spied(COMPLEX_TABLE):
        yield used


class Function(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *inputs):
        return self.function(*inputs)


def to_double(x):
    if isinstance(x, torch.Tensor) and (x.is_floating_point() or x.is_complex()):
        return x.to(torch.complex128 if x.is_complex() else torch.float64)
    return x


def assert_agrees(got, want, tolerance=None, context=""):
    assert got.shape == want.shape, context
    if got.is_complex():
        got, want = torch.view_as_real(got), torch.view_as_real(want.resolve_conj())
    bound = 0
    if got.is_floating_point():
        finite = want[want.to(got.dtype).isfinite()].abs()
        scale = finite.max().item() if finite.numel() else 0
        least = torch.finfo(got.dtype).tiny * torch.finfo(got.dtype).eps
        bound = max((tolerance or TOLERANCES[got.dtype]) * scale, least)
        want = want.where(want.to(got.dtype).isfinite(), want.to(got.dtype)).double()
        got = got.double()
    torch.testing.assert_close(
        got, want, rtol=0, atol=bound, equal_nan=True, msg=lambda text: f"{context}\n{text}"
    )


@torch.no_grad()
def check(module, *inputs, tolerance=None, **options):
    """Compiles and runs a module or a function. Returns the names of the entries that it used."""
    module = module if isinstance(module, torch.nn.Module) else Function(module)
    with recording_entries() as used:
        program = suffuse.compile(module, inputs, threads=1, **options)
    results = tree_leaves(program(*inputs))
    eager = tree_leaves(module(*inputs))
    wanted = tree_leaves(copy.deepcopy(module).double()(*tree_map(to_double, inputs)))
    for i, (got, typed, want) in enumerate(zip(results, eager, wanted, strict=True)):
        assert got.dtype == typed.dtype, f"result {i}"
        assert_agrees(got, want, tolerance, f"result {i}")
    return used


def split_at_random(inputs, seed):
    """Options that put each input on two axes of uneven size."""
    lots = random.Random(seed)

    def draw_layout(x):
        dims = {axis: lots.randrange(max(x.ndim, 1)) for axis in "ab"}
        return [tuple(axis for axis in dims if dims[axis] == dim) for dim in range(x.ndim)]

    return {"mesh": {"a": 3, "b": lots.choice([1, 2])}, "layouts": list(map(draw_layout, inputs))}
