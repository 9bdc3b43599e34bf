"""Programs at the edges of what the compiler takes."""

from itertools import pairwise

import numpy as np
import pytest
import torch

from harness import edm, philox
from harness.compare import assert_near
from harness.graph import Graph, layout
from harness.sampling import STEP_STREAM


def test_constants_given_as_lists(check):
    g = Graph(h=3)
    x = g.input((7,), "h")
    mask = g.constant([True, False, False, True, True, False, True], (7,), "i1")
    ramp = g.constant([0.5, 1.5, 2.5, 3.5, 4.5, 5.5, 6.5], (7,))
    check(g, g.select(mask, x, ramp), mask, g.constant([1, -2, 3], (3,), "i64"), tolerance=0)


def test_values_returned_twice_or_unchanged_and_an_unused_input(check):
    g = Graph(h=3)
    x = g.input((7, 5), "h .")
    g.input((4,), "h")
    y = g.add(x, x)
    check(g, y, x, y, g.reshape(y, (35,)), x, g.weight((3,)), tolerance=0)


@pytest.mark.parametrize("width", [17, 18, 49])
def test_a_narrow_row_ends_where_it_should(compile_ir, width):
    """A store past the last row's end would damage the heap, which ends the run."""
    wide, narrow = f"tensor<4x{width}xf32>", f"tensor<4x{width}xbf16>"
    ir = f"""func.func @main(%x: tensor<{width}x4xf32>) -> {narrow} {{
      %rows = graph.transpose %x dims [1, 0] : tensor<{width}x4xf32> -> {wide}
      %y = arith.truncf %rows : {wide} to {narrow}
      return %y : {narrow}
    }}"""
    x = np.arange(4 * width, dtype=np.float32).reshape(width, 4)
    np.testing.assert_array_equal(compile_ir(ir).run({"x": x}).output, x.T)


def test_tensors_of_rank_zero(check):
    g = Graph(h=3)
    scale, x = g.input(()), g.input((7, 1), "h .")
    total = g.mul(g.reduce("sum", x, [0, 1]), g.add(scale, g.weight(())))
    check(g, total, g.add(x, g.broadcast(total, [], (7, 1))), g.reshape(total, (1, 1)))


def test_a_split_extent_of_one(check):
    g = Graph(y=2, x=3)
    x = g.input((1, 1, 1), ". y x")
    y = g.conv(x, g.weight((1, 1, 3)), g.weight((1,)), pad=([1], [1]))
    check(g, g.matmul(y, x), g.norm("rms", 2, x), g.reduce("max", x, [1, 2]))


@pytest.mark.parametrize("kind", ["sum", "max"])
def test_long_reductions_in_channels_last_order(check, kind):
    g = Graph(h=2)
    y = g.conv(g.input((1, 2, 32843), ". . h"), g.weight((3, 2, 1)))
    check(g, g.reduce(kind, y, [2]), g.reduce(kind, y, [1, 2]), g.norm("group", 3, y))


def test_products_of_weights_alone(check):
    g = Graph(h=3)
    low_rank = g.matmul(g.weight((5, 2)), g.transpose(g.weight((5, 2)), [1, 0]))
    merged = g.add(g.weight((5, 5)), g.matmul(g.weight((5, 7)), g.weight((7, 5))))
    filters = g.conv(g.weight((4, 5, 5)), g.weight((5, 5, 3)))
    x = g.input((2, 5, 7), ". . h")
    rows = g.transpose(x, [0, 2, 1])
    check(g, g.matmul(rows, low_rank), g.matmul(rows, merged), g.conv(x, filters), filters)


@pytest.mark.parametrize("ranks", ["[0, 1, 2]", "[2, 0, 1]"])
@pytest.mark.parametrize(
    "shards", ["[0:2, 5:7], [], [2:5, 7:11]", "[0:6], [3:9], [1:2, 5:11]", "[8:11], [3:8], [0:3]"]
)
def test_intervals_that_are_spelt_out(compile_ir, ranks, shards):
    g = Graph(h=3)
    x = g.input((1, 2, 11), ". . h")
    results = [
        g.reduce("sum", x, [2]),
        g.norm("layer", 1, x),
        g.conv(x, g.weight((3, 2, 3)), pad=([1], [1])),
        g.constrain(
            g.concat(
                [
                    g.slice(x, *[slice(None)] * 2, slice(1, 7)),
                    g.tanh(g.slice(x, *[slice(None)] * 2, slice(1, 10, 2))),
                ],
                2,
            ),
            ". . h",
        ),
        g.constrain(g.tanh(x), ". . .", root="h"),
    ]
    ir = g.ir(*results).replace('{}, {"h"}]', f'{{}}, {{"h": {shards}}}]')
    run = compile_ir(ir.replace("= 3]>", f"= 3], ranks = {ranks}>")).run(g.inputs, g.weights, 5)
    for got, result in zip(run.outputs, results, strict=True):
        assert_near(got, result.data, 1e-5)


SHAPE = (2, 7, 5)
TIMES = edm.timesteps(4, sigma_min=0.1, sigma_max=3.0)


def loop(name, start, model, solver="heun<>", field="!field"):
    """`model` defines %clean, or is empty where the model yields its latents."""
    return f"""
      %{name} = sampler.loop #edm, #sampler.{solver} over %times from %{start}
          predicts x0 : {field} {{
      ^bb0(%x: {field}, %t: tensor<2xf32>):
        {model}
        sampler.yield {"%clean" if model else "%x"} : {field}
      }}"""


@pytest.fixture
def sample(compile_ir):
    """Runs `body`, which makes %end from %start, and returns both."""

    def sample(body):
        program = compile_ir(f"""
          !field = tensor<2x7x5xf32>
          !narrow = tensor<2x7x5xbf16>
          #edm = #sampler.edm<sigma_min = 0.1, sigma_max = 3.0>
          dist.mesh @mesh = <["h" = 3]>
          func.func @main(%start: !field {{dist.layout = {layout(". h .")}}}) -> !field {{
            %times = sampler.timesteps #edm steps 4
            {body}
            return %end : !field
          }}""")
        start = np.random.default_rng(0).standard_normal(SHAPE, np.float32)
        return start.astype(np.float64), program.run({"start": start}, seed=5).output

    return sample


@pytest.mark.parametrize(
    ("model", "reference"),
    [
        ("", lambda x, t, start: x),
        ("%clean = arith.constant dense<0.5> : !field", lambda x, t, start: 0.5),
        ("%clean = math.tanh %start : !field", lambda x, t, start: np.tanh(start)),
        ("%clean = graph.broadcast %t dims [0] : tensor<2xf32> -> !field", lambda x, t, start: t),
    ],
    ids=["identity", "constant", "invariant", "time"],
)
def test_models_that_ignore_an_argument(sample, model, reference):
    start, end = sample(loop("end", "start", model))
    assert_near(end, edm.heun(lambda x, t: reference(x, t, start), start, TIMES), 1e-5)


def test_two_loops_share_their_times(sample):
    first = loop("middle", "start", "%clean = math.tanh %x : !field")
    start, end = sample(first + loop("end", "start", "%clean = arith.subf %middle, %x : !field"))
    middle = edm.heun(lambda x, t: np.tanh(x), start, TIMES)
    assert_near(end, edm.heun(lambda x, t: middle - x, start, TIMES), 1e-5)


def test_noise_in_the_model_is_new_at_each_step(sample):
    x, end = sample(loop("end", "start", "%clean = sampler.noise normal : !field", "euler"))
    for step, (t, following) in enumerate(pairwise(TIMES)):
        x = x + (following - t) * (x - philox.normal(SHAPE, 5, step, STEP_STREAM)) / t
    assert_near(end, x, 1e-5)


def test_bf16_latents(sample):
    start, end = sample(f"""
      %narrow = arith.truncf %start : !field to !narrow
      {loop("last", "narrow", "%clean = math.tanh %x : !narrow", field="!narrow")}
      %end = arith.extf %last : !narrow to !field""")
    assert_near(end, edm.heun(lambda x, t: np.tanh(x), start, TIMES), 2.0**-5)
    np.testing.assert_array_equal(end, torch.from_numpy(end).bfloat16().float())
