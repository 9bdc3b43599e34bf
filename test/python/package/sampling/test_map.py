"""The batch map, against a plain loop over the examples."""

from dataclasses import dataclass

import pytest
import torch
import torch.nn.functional as F
from toys import ROWS, Denoiser, assert_close, draw

import suffuse
from harness.sweeps import quick_on_cpu_only

# Each takes a [3, 4, 5] tensor and a [4] one of indices below 4, and `w`, a shared [3, 4, 5].
OPS = {
    "views": lambda x, i, w: (
        x.permute(2, 0, 1),
        x.transpose(1, 2)[:, 1:],
        x[1:].flip(0, 2),
        x[::2, :1].expand(2, 2, 3, 5),
        torch.cat([x, w]),
        torch.cat([w, x], 2),
        x[0, 0, 0] + w,
        F.interpolate(x, scale_factor=2.0),
        w * 2,
    ),
    "reductions": lambda x, i, w: (x.sum(), x.amax(0), x.mean(2), x.softmax(0), x.argmax(1)),
    "gathers": lambda x, i, w: (x[:, i], w[:, :, i], w[i % 3], x[i % 3], x[[2, 0]], x.sort(1)[0]),
    "norms": lambda x, i, w: (
        F.layer_norm(x, (3, 4, 5), w),
        F.rms_norm(x, (5,), w[0, 0]),
        F.group_norm(x, 2, w[0, :, 0]),
        F.layer_norm(w, (5,), x[0, 0], x[1, 1]),
    ),
    "products": lambda x, i, w: (
        x @ w[0].T,
        x[0] @ w[0].T,
        w @ x[0].T,
        x @ w.mT,
        F.conv1d(x, w[:2, :, :3], w[0, 0, :2], padding=1),
        F.conv1d(w, x[:2, :, :3]),
    ),
    "attention": lambda x, i, w: (
        F.scaled_dot_product_attention(x[:, None], w[:, None], w[:, None], is_causal=True),
        F.scaled_dot_product_attention(x[:, None], x[:, None], w[:, None], w[0, :, :4]),
        F.scaled_dot_product_attention(w[:, None], w[:, None], w[:, None], x[0, :, :4]),
        F.scaled_dot_product_attention(x[:, None], w[:, None], w[:, None], w[:, None, :, :4]),
    ),
}


@pytest.mark.parametrize("name", OPS)
def test_every_op_has_its_rule(name, target):
    x, indices, w = torch.randn(7, 3, 4, 5), torch.randint(4, (7, 4)), torch.randn(3, 4, 5)
    options = {"shared": {"w": w}, "mesh": {"dp": 2}, "target": target}
    got = suffuse.map(lambda pair, w: OPS[name](*pair, w), (x, indices), 3, **options)
    want = [OPS[name](*pair, w.double()) for pair in zip(x.double(), indices, strict=True)]
    for each, parts in zip(got, zip(*want, strict=True), strict=True):
        assert_close(each, torch.stack(parts), 1e-5)


@pytest.mark.parametrize("interleaved", [False, True])
@pytest.mark.parametrize(
    ("count", "ranks", "size"),
    [(1, 3, None), (5, 4, 1), (8, 2, 4), (11, 2, 4), (14, 3, 2), (9, 1, 8)],
)
def test_any_batch_on_any_ranks(count, ranks, size, interleaved, target):
    x = torch.randn(count, 1, 6)
    options = {"mesh": {"dp": ranks}, "interleaved": interleaved, "target": target}
    doubled, noise = suffuse.map(lambda x: (2 * x, torch.randn_like(x)), x, size, seed=5, **options)
    assert torch.equal(doubled, 2 * x)
    assert_close(noise, draw(x.shape, 5), 1e-6)


@dataclass
class Example:
    fields: list
    settings: dict


def test_nested_inputs_and_unmapped_leaves():
    a, b, table = torch.randn(5, 3), torch.randn(5), torch.randn(5, 3)
    x = Example([a, b], {"step": table, "timestep": b, "scale": torch.tensor(2.0), "name": "x"})

    def f(one):
        first, second = one.fields
        shared = one.settings["step"] * one.settings["scale"]
        return {
            "sum": first + second + shared,
            "rest": (one.settings["timestep"], one.settings["name"]),
        }

    got = suffuse.map(f, x, 2, unmapped=["settings.step"])
    assert_close(got["sum"], (a + b[:, None])[:, None] + 2 * table, 1e-6)
    assert torch.equal(got["rest"][0], b)
    assert got["rest"][1] == "x"
    settings = {"step": None, "timestep": 0, "scale": None, "name": None}
    assert suffuse.map_axes(x, ["settings.step"]) == Example([0, 0], settings)


@pytest.mark.parametrize(
    ("x", "options", "message"),
    [
        (
            {"a": torch.ones(3), "b": torch.ones(4)},
            {},
            r"x\['b'\]: expected 3 examples as in x\['a'\]",
        ),
        ({"timestep": torch.ones(3)}, {"unmapped": ["step"]}, "the path 'step' matches nothing"),
        (torch.ones(0, 2), {}, r"x: expected a batch that is not empty, .*\(0, 2\)"),
        (torch.ones(()), {}, "expected a tensor to map over"),
        (torch.ones(3), {"batch_size": 0}, "batch_size: expected an integer from 1 .* given 0"),
    ],
)
def test_refusals(x, options, message):
    with pytest.raises(suffuse.Error, match=message):
        suffuse.map(lambda x: x, x, **options)


def make_ensemble(members, model, **options):
    prompts = torch.randn(16, 5, 4, generator=torch.Generator().manual_seed(0))[:members]
    return suffuse.Sampler(
        model,
        suffuse.Scheduler("student_t_edm"),
        suffuse.Solver("edm_stochastic_heun", S_churn=3),
        shape=(members, 2, 9, 6),
        steps=3,
        cond={"prompt": prompts},
        uncond={"prompt": torch.zeros_like(prompts)},
        guidance_scale=2,
        **options,
    )


LAYOUTS = [
    (3, {"batch_size": 2}),
    (7, {"batch_size": 2, "batch_axis": "dp", "mesh": {"dp": 2, "h": 2}, "layout": ROWS}),
    (5, {"batch_axis": "dp", "guidance_axis": "cfg", "mesh": {"dp": 2, "cfg": 2}}),
]


@pytest.mark.parametrize(("members", "options"), LAYOUTS)
@quick_on_cpu_only
def test_a_member_is_the_same_in_any_ensemble(members, options, target):
    model = Denoiser()
    got = make_ensemble(members, model, target=target, **options)(seed=6)
    assert_close(got, make_ensemble(8, model)(seed=6)[:members])

    # Elementwise work has the same bits everywhere, so this holds the noise to them.
    def scale(x, t, prompt):
        return x * prompt[:, :1, :1, None]

    got = make_ensemble(members, scale, target=target, **options)(seed=6)
    assert torch.equal(got, make_ensemble(8, scale)(seed=6)[:members])


class Mapped(torch.nn.Module):
    def __init__(self, size):
        super().__init__()
        self.model, self.size = Denoiser(), size

    def forward(self, x, t):
        def denoise(pair):
            return self.model(suffuse.constrain(pair[0][None], ROWS), pair[1][None])[0]

        return suffuse.map(denoise, (x, t), self.size, axis="dp")


def test_memory_follows_the_micro_batch_and_runs_stay_on_their_ranks():
    def report(count, size):
        example = torch.zeros(count, 2, 32, 32), torch.zeros(count)
        return suffuse.compile(Mapped(size), example, mesh={"dp": 2, "h": 2}).report()

    few, many, wide = report(16, 2), report(1001, 2), report(1001, 8)
    assert few["arena_bytes"] == many["arena_bytes"]
    assert 3 < max(wide["arena_bytes"]) / max(many["arena_bytes"]) < 4.1
    assert {tuple(each["axes"]) for each in many["collectives"]} == {("h",)}

    def measure(members):
        options = {"mesh": {"dp": 2}, "batch_axis": "dp", "batch_size": 2}
        sampler = suffuse.Sampler(Denoiser(), "edm", shape=(members, 2, 32, 32), steps=3, **options)
        return sampler.program.report()

    small, large = measure(8), measure(799)
    assert small["arena_bytes"] == large["arena_bytes"]
    assert [100 * flops for flops in small["flops"]] == large["flops"]
    assert not any(large["bytes_sent"])


def test_an_empty_result_is_refused_by_name():
    with pytest.raises(suffuse.Error, match=r"result\[1\] is empty"):
        suffuse.map(lambda one: (one, one[:0]), torch.ones(3, 2))
