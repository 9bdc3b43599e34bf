"""Every mistake of a caller is a suffuse.Error that names it."""

import functools
import pickle

import pytest
import torch
from samples import Denoiser, assert_same, refused, wrap
from torch import nn
from torch._subclasses.fake_tensor import FakeTensorMode

import suffuse

X, T = Denoiser.inputs()
WANTED = "expected a float32 tensor of shape (2, 2, 10, 6)"


@pytest.fixture(scope="module")
def program():
    return suffuse.compile(Denoiser(), (X, T))


@pytest.mark.parametrize(
    ("args", "kwargs", "fragments"),
    [
        ((X,), {}, ["'t'", "missing", "expected 2 arguments (x, t), given 1"]),
        ((X, T, T), {}, ["expected 2 arguments (x, t), given 3"]),
        ((X, T), {"x": X}, ["'x' is given twice"]),
        ((X, T), {"self": X}, ["'self' is unknown"]),
        ((X[:1], T), {}, ["'x'", WANTED, "given a float32 tensor of shape (1, 2, 10, 6)"]),
        ((X.double(), T), {}, ["'x'", WANTED, "given a float64 tensor"]),
        ((X.numpy(), T), {}, ["'x'", WANTED, "ndarray"]),
        (([X], T), {}, ["'x'", WANTED, "given a list of 1"]),
        ((X.to_sparse(), T), {}, ["'x'", "sparse"]),
        ((X.to("meta"), T), {}, ["'x'", "meta device"]),
        ((X, None), {}, ["'t'", "given None"]),
        ((X, T), {"seed": -1}, ["seed", "given -1"]),
        ((X, T), {"seed": 2**64}, ["seed", f"given {2**64}"]),
        ((X, T), {"seed": 0.5}, ["seed", "given 0.5"]),
        ((X, T), {"steps": 3}, ["step"]),
    ],
)
def test_call(program, args, kwargs, fragments):
    with refused(*fragments):
        program(*args, **kwargs)
    assert program(X, T).isfinite().all()


def test_tensors_without_memory(program):
    freed = X.clone()
    freed.untyped_storage().resize_(16)
    fake = FakeTensorMode().from_tensor(X)
    for tensor in (freed, fake, torch._efficientzerotensor(X.shape)):
        with refused("'x'", "expected a tensor with values"):
            program(tensor, T)


@pytest.mark.parametrize(
    ("args", "fragments"),
    [
        (({"a": [T, 3]}, False), ["cond['a'][1]", "expected 2, ", "given 3"]),
        (({"a": [T, 2.0]}, False), ["expected 2, ", "given 2.0"]),
        (({"a": [T]}, False), ["expected a list of 2, given a list of 1"]),
        (({"b": [T, 2]}, False), ["keys ['a'], given a dict with the keys ['b']"]),
        (({"a": [T, 2]}, True), ["'flag'", "expected False", "given True"]),
        (({"a": [T, 2]},), ["'flag'", "missing"]),
        (({"a": [T, 2]}, False, T), ["'mask'", "expected None"]),
    ],
)
def test_structure_and_constants_must_be_as_compiled(args, fragments):
    module = wrap(lambda cond, flag=True, mask=None: cond["a"][0] * cond["a"][1])
    program = suffuse.compile(module, ({"a": [T, 2]}, False))
    with refused(*fragments):
        program(*args)
    assert_same(program({"a": [T, 2]}, False, None), T * 2)


def split(*layouts):
    return {"mesh": {"h": 2}, "layouts": layouts}


@pytest.mark.parametrize(
    ("options", "fragments"),
    [
        ({"module": torch.sin}, ["module", "torch.nn.Module"]),
        ({"args": X}, ["args", "expected a tuple"]),
        ({"args": (X,)}, ["'t'", "forward(x, t), given 1"]),
        ({"args": (X, object())}, ["'t'", "given an object of type object"]),
        ({"kwargs": [T]}, ["kwargs", "given a list of 1"]),
        ({"kwargs": {"u": T}}, ["'u'"]),
        ({"mesh": 4}, ["mesh", "given 4"]),
        ({"mesh": {"h": 0}}, ["mesh axis 'h'", "given 0"]),
        ({"mesh": {"h": 2.0}}, ["mesh axis 'h'", "given 2.0"]),
        ({"mesh": {'"': 2}}, ["mesh", "axis name"]),
        ({"mesh": {"h": 2**16, "w": 2**16}}, ["mesh", f"given {2**32}"]),
        (split(None), ["layouts", "expected 2 entries", "given 1"]),
        (split((None, "h"), None), ["layout of 'x'", "expected 4 items", "given 2"]),
        (split(None, "h"), ["layout of 't'", "given 'h'"]),
        (split(None, ("w",)), ["layout of 't'", "['h']", "given 'w'"]),
        (split(("h", "h", None, None), None), ["layout of 'x'", "'h' at most once"]),
        ({"layouts": [None, ("h",)]}, ["layout of 't'", "no mesh"]),
        ({"layouts": {"u": None}}, ["layouts", "(x, t)", "given 'u'"]),
        ({"target": "tpu"}, ["'tpu'", "cpu or cuda"]),
        ({"target": None}, ["target", "given None"]),
        ({"threads": 0}, ["threads", "given 0"]),
        ({"strict": "yes"}, ["strict", "given 'yes'"]),
    ],
)
def test_compile(options, fragments):
    with refused(*fragments):
        suffuse.compile(**{"module": Denoiser(), "args": (X, T)} | options)


def nest(value, depth):
    return functools.reduce(lambda inner, _: [inner], range(depth), value)


def cut_with(expected):
    module = nn.Sequential(nn.Tanh(), nn.Tanh())
    stages = suffuse.Stages(["1"], expects={"1": expected})
    suffuse.compile(module, (T,), mesh={"pp": 2}, stages=stages)


NESTING = {
    "'x[0]'": lambda deep: suffuse.compile(wrap(lambda x: x), (deep,)),
    "'cond[": lambda deep: suffuse.Sampler(max, "edm", shape=(1, 2), steps=2, cond={"c": deep}),
    "sigma_data": lambda deep: suffuse.Scheduler("edm", sigma_data=deep),
    "expects[0]": cut_with,
}


@pytest.mark.parametrize("subject", NESTING)
def test_nesting_without_end(subject):
    loop = []
    loop.append(loop)
    for deep in loop, nest(T, 5000):
        with refused(subject, "nested more than 32 deep"):
            NESTING[subject](deep)


def test_a_failure_to_trace_gives_the_users_line():
    def forward(x):
        return x if x.sum() > 0 else -x

    with refused(f"{__file__}:{forward.__code__.co_firstlineno + 1}:", "torch.export"):
        suffuse.compile(wrap(forward), (T,))


def test_an_unknown_phase(program):
    with refused("'parse'", "infer"):
        program.ir("parse")


def test_pickling(program):
    with refused("save"):
        pickle.dumps(program)


def test_a_default_of_another_type_is_not_what_was_compiled():
    n = torch.arange(3)
    program = suffuse.compile(wrap(lambda n, scale=2: n * scale), (n, 2.0))
    assert_same(program(n, 2.0), n * 2.0)
    with refused("'scale'", "missing"):
        program(n)
