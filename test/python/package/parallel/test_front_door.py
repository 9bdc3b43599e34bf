"""`parallelize` on a module: its options, its calls, and undoing it."""

import copy
import dataclasses
import gc
import io
import pickle
import threading
import weakref
from collections import namedtuple
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
import torch
from samples import Denoiser, Mlp, assert_right, assert_same, in_float64, refused
from torch import nn
from torch.overrides import TorchFunctionMode
from twins import Layer, Twins, count_eager_products, falling_back, list_programs

import suffuse

X = torch.linspace(-1, 2, 24).reshape(6, 4)
ROWS = (None, None, "h", None)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_it_compiles_once_for_each_shape(target, dtype):
    model, (x, t) = Denoiser().to(dtype), (each.to(dtype) for each in Denoiser.inputs())
    assert suffuse.parallelize(model, mesh={"h": 2}, target=target) is model
    assert suffuse.programs(model) == {"Denoiser": []}
    for rows, count in (10, 1), (7, 2), (10, 2):
        want = in_float64(model, (x[:, :, :rows], t)).to(dtype)
        assert_same(model(x[:, :, :rows], t), want, 1e-5 if dtype == torch.float32 else 2**-6)
        assert len(list_programs(model)) == count
    assert count_eager_products(model, x, t) == 0
    assert min(list_programs(model)[0].report()["flops"]) > 0


def test_guidance_gets_ranks_of_its_own():
    model = suffuse.parallelize(nn.Conv2d(4, 4, 3, padding=1), mesh={"x": 4})
    assert_right(model, model, torch.randn(2, 4, 24, 16))
    (program,) = list_programs(model)
    assert "dimension 0 over" in program.explain()
    assert len(set(program.report()["flops"])) == 1
    assert [each["axes"] for each in program.report()["collectives"]] in (
        [],
        [["x"]],
        [["x_batch"]],
    )


def test_it_takes_the_options_of_compile():
    model, inputs = Denoiser(), Denoiser.inputs()
    options = {"layouts": {"x": ROWS}, "out_layouts": (None, None, None, "h")}
    suffuse.parallelize(model, mesh={"h": 2}, **options)
    assert_right(model, model, *inputs)
    explanation = list_programs(model)[0].explain()
    assert "input x f32[2, 2, 10, 6]: dimension 2 over h" in explanation
    assert "output result0 f32[2, 2, 10, 6]: dimension 3 over h" in explanation


def test_weights_and_stages_can_be_placed():
    model = nn.Sequential(Mlp(4), Mlp(4))
    suffuse.parallelize(model, mesh={"tp": 2}, weight_layouts={"*.up.weight": ("tp", None)})
    assert_right(model, model, X)
    assert "dist.constrain" in list_programs(model)[0].ir()
    suffuse.parallelize(model, mesh={"pp": 2}, stages=suffuse.Stages(["1"], micro_batch=2))
    assert_right(model, model, X)
    (program,) = list_programs(model)
    assert {each["kind"] for each in program.report()["collectives"]} == {"send"}


def test_a_program_can_be_called_and_saved_alone(tmp_path):
    model, (x, t) = suffuse.parallelize(Denoiser(), mesh={"h": 2}), Denoiser.inputs()
    want, (program,) = model(x, t), list_programs(model)
    program.save(tmp_path / "m.sfb")
    assert_same([program(x, t), suffuse.load(tmp_path / "m.sfb")(x, t=t)], [want, want], 0)
    with refused("follows the weights of its module"):
        program.update_weights(model.state_dict())


@dataclasses.dataclass
class Output:
    sample: torch.Tensor
    extra: object = None


class Posterior:
    def __init__(self, moments):
        self.mean, self.spread = moments.chunk(2, 1)
        self.dtype = moments.dtype


Pair = namedtuple("Pair", "a b")


def test_what_is_no_tensor_passes_through():
    def forward(self, xs, notes, generator, dtype, empty):
        y = self.layer(torch.cat([*xs, empty])).to(dtype) * notes["pair"].b
        return Output(y, [Posterior(y), xs[0], notes, empty + 1, y.shape, "text", y])

    model, notes = suffuse.parallelize(Layer(forward), mesh={"x": 2}), {"pair": Pair("a", 2)}
    got = model([X, X], notes, torch.Generator(), torch.float64, X[:0])
    want = 2 * model.layer.forward(torch.cat([X, X])).double()
    posterior, first, same_notes, *rest, again = got.extra
    assert_same(
        [got.sample, posterior.spread, *rest], [want, want[:, 2:], X[:0], want.shape, "text"]
    )
    assert (type(got), type(posterior), posterior.dtype) == (Output, Posterior, torch.float64)
    assert first is X
    assert same_notes is notes
    assert again is got.sample


def test_small_integers_and_complex_numbers_go_in_and_out():
    def forward(self, x, levels, z):
        return self.layer(x * levels), levels + 200, z * x

    twins = Twins(lambda: Layer(forward))
    twins.check(X, torch.arange(96, 100, dtype=torch.uint8), torch.randn(4, dtype=torch.cfloat))


def test_changes_to_the_arguments_reach_the_caller():
    def forward(self, x, cache, position):
        y = self.layer(x) + (0 if cache[position[0]] is None else cache[position[0]])
        cache[position[0]] = y[-1:].clone()
        position[0] += 1
        return x.mul_(2) + y

    twins = Twins(lambda: Layer(forward))
    twins.check(X, [None, None], [0])
    twins.check(X, [X[:1].clone(), None], [0])
    assert twins.count_programs() == 2


@pytest.mark.parametrize(
    ("combine", "count"), [(lambda x, y: x * y, 1), (lambda x, y: x if x is y else x - y, 2)]
)
def test_a_tensor_may_be_passed_twice(combine, count):
    twins = Twins(lambda: Layer(lambda self, x, y: self.layer(combine(x, y))))
    for other in X + 1, X, X + 2:
        twins.check(X, other)
    assert twins.count_programs() == count


def test_results_share_no_memory_that_they_would_not():
    model = suffuse.parallelize(Layer(lambda self, x: (x.clone(), (y := self.layer(x)), y.clone())))
    copied, y, again = model(X)
    assert len({each.data_ptr() for each in (X, copied, y, again)}) == 4


def test_results_share_the_memory_that_they_would():
    model = Layer(lambda self, x: (self.layer(x), x.T[1:], self.table), table=torch.zeros(2))
    _, view, table = suffuse.parallelize(model)(x := torch.zeros(7, 4)[1:])
    view += 1
    assert x.sum(0).tolist() == [0, 6, 6, 6]
    assert table is model.table


class Doubling(TorchFunctionMode):
    def __torch_function__(self, func, _, args=(), kwargs=None):
        result = func(*args, **(kwargs or {}))
        return 2 * result if func is nn.functional.linear else result


def test_the_modes_of_pytorch_are_followed():
    twins = Twins(Layer)
    twins.check(X)
    with torch.autocast("cpu", torch.bfloat16):
        assert twins.check(X, tolerance=2**-7).dtype == torch.bfloat16
    with torch.inference_mode():
        twins.check(X[:3] + 1)
    twins.check(X[:3] + 1)
    with Doubling():
        assert_same(twins.split(X), twins.plain(X))
    with torch.device("cpu"):
        twins.check(X[:3])
    assert twins.count_programs() == 3


def test_its_own_hooks_run_around_the_program():
    twins, seen = Twins(Layer), []
    twins.change(lambda model: model.register_forward_pre_hook(lambda _, args: args[0] + 1))
    twins.change(lambda model: model.register_forward_hook(lambda *call: seen.append(call[-1])))
    twins.check(X)
    twins.check(-X)
    assert_same(seen[1::2], seen[::2])
    assert twins.count_programs() == 1
    assert count_eager_products(twins.split, X) == 0


def test_gradients_add_up_before_and_after_it_is_undone():
    model = suffuse.parallelize(Layer())
    with torch.enable_grad():
        model(X).sum().backward()
        assert not model.requires_grad_(False)(X).requires_grad
        suffuse.unparallelize(model.requires_grad_())(X).sum().backward()
    assert_same(model.layer.bias.grad, torch.full((4,), 12.0))


def test_it_can_be_undone_and_copies_are_plain():
    model = nn.Sequential(Mlp(4))
    before = [set(vars(each)) for each in model.modules()]
    suffuse.parallelize(model, mesh={"x": 2})(X)
    torch.save(model, file := io.BytesIO())
    for other in copy.deepcopy(model), pickle.loads(pickle.dumps(model)):
        assert count_eager_products(other, X) == 2
    assert b"suffuse" not in file.getvalue()
    program = weakref.ref(list_programs(model)[0])
    assert suffuse.unparallelize(model) is model
    gc.collect()
    assert program() is None
    assert [set(vars(each)) for each in model.modules()] == before
    assert count_eager_products(model, X) == 2


def test_a_model_that_is_dropped_is_freed():
    model = suffuse.parallelize(Mlp(4), mesh={"x": 2})
    model(X)
    alive = weakref.ref(model.up.weight), weakref.ref(list_programs(model)[0])
    del model
    gc.collect()
    assert [each() for each in alive] == [None, None]


def test_other_tracers_see_the_module_itself():
    model = suffuse.parallelize(Mlp(4), mesh={"x": 2})
    assert_right(suffuse.compile(model, (X,)), model, X)
    assert_right(torch.export.export(model, (X,)).module(), model, X)
    assert not list_programs(model)


def test_a_module_on_the_meta_device_compiles():
    with torch.device("meta"):
        model = suffuse.parallelize(Mlp(64), mesh={"x": 4}, target="cuda:sm_90")
    assert model(torch.empty(256, 64, device="meta")).is_meta
    assert len(list_programs(model)[0].report()["flops"]) == 4


def test_threads_take_turns():
    model, start = suffuse.parallelize(Mlp(4), mesh={"x": 2}), threading.Barrier(3)

    @torch.no_grad()
    def call(rows):
        start.wait()
        return model(X[:rows])

    with ThreadPoolExecutor(3) as pool:
        results = list(pool.map(call, (6, 4, 6)))
    assert_same(results, [model.forward(X[:rows]) for rows in (6, 4, 6)])


def test_an_argument_that_cannot_be_taken_is_named():
    model = suffuse.parallelize(Layer(lambda self, x, extra: self.layer(x) * extra["by"].gain))
    with falling_back("'extra['by']' is an object of type SimpleNamespace", "pass dense tensors"):
        for gain in 2, 3:
            got = model(X, extra={"by": SimpleNamespace(gain=gain)})
    assert_same(got, 3 * model.layer.forward(X))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"mesh": 2}, "mesh: expected a dict"),
        ({"meshes": {}}, "meshes: there is no such option; expected one of mesh,"),
        ({"target": "tpu"}, "target"),
        ({"layouts": "rows"}, "layouts: expected a list or a dict"),
        ({"weight_layouts": {"upp.*": None}}, "matches no weight"),
    ],
)
def test_a_refused_option_leaves_the_model_plain(options, message):
    model = Mlp(4)
    with refused(message):
        suffuse.parallelize(model, **options)
    assert count_eager_products(model, X) == 2
    with refused("model: expected a torch.nn.Module or a pipeline"):
        suffuse.parallelize("a/model")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"layouts": {"y": ("x", None)}}, "expected the name of an argument (x)"),
        ({"out_layouts": ("x",)}, "out_layouts"),
        ({"memory_limit": 8}, "memory"),
    ],
)
def test_an_option_that_fails_in_a_call_undoes_it(options, message):
    model = suffuse.parallelize(Mlp(4), mesh={"x": 2}, **options)
    with refused(message, "plain PyTorch again"):
        model(X)
    assert count_eager_products(model, X) == 2


def test_a_mistake_in_a_call_is_pytorchs_to_report():
    twins = Twins(lambda: Mlp(4))
    with pytest.raises(RuntimeError, match="shapes cannot be multiplied"):
        twins.split(X.T)
    with pytest.raises(TypeError, match="unexpected keyword"):
        twins.split(X, y=1)
    twins.check(X)
    assert count_eager_products(twins.split, X) == 0
