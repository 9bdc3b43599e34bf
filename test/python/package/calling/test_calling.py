"""Arguments, results and options of a compiled program."""

from collections import OrderedDict, namedtuple
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from diffusers.models.modeling_outputs import Transformer2DModelOutput
from samples import ROWS, Denoiser, assert_same, in_float64, wrap

import suffuse
from suffuse.support.tensors import as_bytes

Pair = namedtuple("Pair", ["low", "high"])


@pytest.mark.parametrize("sharding", [{}, ROWS], ids=["one rank", "three ranks"])
def test_matches_the_module(target, sharding):
    module = Denoiser()
    program = suffuse.compile(module, module.inputs(), target=target, **sharding)
    calls = [module.inputs() for _ in range(2)]
    # Earlier results survive later calls.
    assert_same([program(*inputs) for inputs in calls], [module(*inputs) for inputs in calls])


# The result passes through five roundings, each of up to half a unit.
@pytest.mark.parametrize(("dtype", "unit"), [(torch.bfloat16, 2**-7), (torch.float16, 2**-10)])
def test_narrow_floats(target, dtype, unit):
    module = Denoiser().to(dtype)
    inputs = [t.to(dtype) for t in module.inputs()]
    result = suffuse.compile(module, inputs, target=target, **ROWS)(*inputs)
    assert result.dtype == dtype
    assert_same(result.double(), in_float64(module, inputs), 2.5 * unit)


def test_arguments_go_by_position_or_by_name():
    module = wrap(lambda x, y, scale=2.0, *, shift=None: x * scale - y + shift)
    x, y, shift = torch.randn(3, 4)
    program = suffuse.compile(module, (x,), {"shift": shift, "y": y})
    want = module(x, y, shift=shift)
    assert_same(program(x, y, shift=shift), want)
    assert_same(program(shift=shift, y=y, x=x), want)
    assert_same(program(x, y, 2.0, shift=shift), want)


def test_variadic_arguments():
    module = wrap(lambda x, *rest, **more: x - 2 * rest[0] + 3 * rest[1] + more["b"] / more["a"])
    x, y, z, a, b = torch.rand(5, 4) + 1
    program = suffuse.compile(module, (x, y, z), {"b": b, "a": a})
    assert_same(program(x, y, z, a=a, b=b), module(x, y, z, a=a, b=b))
    for name in ("x", "rest_0", "rest_1", "a", "b"):
        assert f'graph.name = "{name}"' in program.ir()


def test_nested_arguments_and_results():
    def forward(pair, extra):
        total = pair.low - pair.high * extra["scales"][0] + extra["bias"] * extra["scales"][1]
        rest = OrderedDict(b=pair.low, a=Pair(total + 1, None))
        return {"total": total, "rest": [rest, (total, "text", 3)], "empty": total[:0]}

    a, b, c, d = torch.randn(4, 6)
    args = (Pair(a, b), {"scales": [0.5, c], "bias": d})
    layouts = [(("x",), None), {"bias": ("x",)}]
    program = suffuse.compile(wrap(forward), args, mesh={"x": 2}, layouts=layouts)
    assert_same(program(Pair(a, b), {"bias": d, "scales": (0.5, c)}), forward(*args))


def test_diffusers_output_class():
    x = torch.randn(4)
    result = suffuse.compile(wrap(lambda x: Transformer2DModelOutput(sample=x + 1)), (x,))(x)
    assert type(result) is Transformer2DModelOutput
    assert torch.equal(result.sample, x + 1)
    assert result[0] is result["sample"] is result.sample


def test_one_example_tensor_may_stand_for_two_arguments():
    x, y = torch.randn(2, 4)
    assert_same(suffuse.compile(wrap(lambda a, b: a - 2 * b), (x, x))(x, y), x - 2 * y)


def test_every_kind_of_tensor():
    def forward(flag, count, wide, turn, scalar):
        return ~flag, count + 1, wide * scalar, turn * turn

    inputs = torch.rand(3) > 0.5, torch.arange(3, dtype=torch.int32), torch.randn(3).double()
    inputs += torch.randn(3, dtype=torch.complex64).conj(), torch.tensor(2.0)
    assert_same(suffuse.compile(wrap(forward), inputs)(*inputs), forward(*inputs))


def test_inputs_may_have_any_strides():
    program = suffuse.compile(wrap(lambda x: x.reshape(-1) * 2), (torch.empty(4, 3).T,))
    base = torch.randn(12, 12)
    views = base[:4, :3].T, base[1::4, 1::3], base[0, :4].expand(3, 4), base[:3, :4]._neg_view()
    for x in (*views, torch.nn.Parameter(base[:3, :4].clone())):
        assert torch.equal(program(x), x.reshape(-1) * 2)


def test_a_contiguous_tensor_is_not_copied():
    x = torch.randn(4, 3, dtype=torch.bfloat16)[1:]
    assert as_bytes(x).data_ptr() == x.data_ptr()


def test_the_seed_decides_the_noise_on_any_mesh():
    module, x = wrap(lambda x: x + torch.randn_like(x)), torch.zeros(7, 5)
    one = suffuse.compile(module, (x,))
    three = suffuse.compile(module, (x,), mesh={"x": 3}, layouts=[("x", None)])
    assert torch.equal(one(x, seed=0), three(x, seed=0))
    assert torch.equal(one(x, seed=2**64 - 1), three(x, seed=2**64 - 1))
    assert (one(x, seed=0) != one(x, seed=1)).all()


def test_layouts_decide_the_report():
    module, inputs = Denoiser(), Denoiser.inputs()
    by_rows = suffuse.compile(module, inputs, **ROWS).report()
    assert min(by_rows["bytes_sent"]) > 0
    assert "halo_exchange" in {collective["kind"] for collective in by_rows["collectives"]}
    layouts = {"x": ("n", None, None, None), "t": ("n",)}
    by_samples = suffuse.compile(module, inputs, mesh={"n": 2}, layouts=layouts).report()
    assert by_samples["bytes_sent"] == [0, 0]


def test_ir_after_each_phase():
    program = suffuse.compile(Denoiser(), Denoiser.inputs(), **ROWS)
    assert "graph.conv" in program.ir()
    assert "dist.halo_exchange" not in program.ir("infer")
    assert "dist.halo_exchange" in program.ir("collect")
    assert "plan.kernel" in program.ir("plan")


def test_calls_from_several_threads():
    module = Denoiser()
    program = suffuse.compile(module, module.inputs(), threads=2)
    calls = [module.inputs() for _ in range(8)]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda inputs: program(*inputs), calls))
    assert_same(results, [module(*inputs) for inputs in calls])
