"""State that outlives a call."""

import copy

import pytest
import torch
import torch.nn.functional as F
from samples import assert_same, line_of, refused
from torch import nn

import suffuse

HEADS, TOKENS, FRAMES, DEPTH = 3, 4, 5, 8


class CachingAttention(nn.Module):
    def __init__(self):
        super().__init__()
        self.qkv, self.out = nn.Linear(16, 3 * HEADS * DEPTH), nn.Linear(HEADS * DEPTH, 16)
        for name in "keys", "values":
            self.register_buffer(name, torch.zeros(1, HEADS, FRAMES * TOKENS, DEPTH), False)

    def forward(self, x, start):
        q, k, v = self.qkv(x).unflatten(-1, (3, HEADS, DEPTH)).permute(2, 0, 3, 1, 4)
        places = start + torch.arange(TOKENS)
        self.keys.index_copy_(2, places, k)
        self.values[:, :, places] = v
        mask = torch.arange(FRAMES * TOKENS)[None] < start + TOKENS
        attended = F.scaled_dot_product_attention(q, self.keys, self.values, mask)
        return x + self.out(attended.transpose(1, 2).flatten(2))


class Autoregressive(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList(CachingAttention() for _ in range(2))
        self.start = torch.zeros((), dtype=torch.int64)

    def forward(self, frame):
        for layer in self.layers:
            frame = layer(frame, self.start)
        self.start = self.start + TOKENS
        return frame


@torch.no_grad()
def generate(model, frame, count=FRAMES):
    return [frame := model(frame) for _ in range(count)]


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-5), (torch.bfloat16, 0.03)])
def test_a_cache_of_keys_and_values_gives_eagers_frames(target, dtype, tolerance):
    model, first = Autoregressive().to(dtype), torch.randn(1, TOKENS, 16).to(dtype)
    program = suffuse.compile(model, (first,), mesh={"x": 3}, target=target, threads=1)
    want = generate(copy.deepcopy(model).double(), first.double())
    for _ in range(2):
        assert_same(generate(program, first), [x.to(dtype) for x in want], tolerance)
        program.reset()
    assert not model.layers[0].keys.any()


def test_the_cache_is_held_once_and_updated_in_place(monkeypatch):
    monkeypatch.setitem(globals(), "FRAMES", 4096)
    model = Autoregressive()
    report = suffuse.compile(model, (torch.randn(1, TOKENS, 16),), mesh={"x": 3}).report()
    cache, one = sum(x.nbytes for x in model.buffers()), model.layers[0].keys.nbytes
    assert max(report["state_bytes"]) == pytest.approx(cache / 3, rel=0.01)
    assert max(report["peak_bytes"]) < (cache + one) / 3
    assert sum(report["bytes_sent"]) < one / 100


def test_state_stays_through_a_release_and_new_weights_and_starts_anew_when_loaded(tmp_path):
    model, first = Autoregressive(), torch.randn(1, TOKENS, 16)
    program, twin = suffuse.compile(model, (first,), mesh={"x": 2}), copy.deepcopy(model)
    want = generate(twin, first, 2)
    assert_same(generate(program, first, 2), want)
    program.release(weights=True)
    twin.layers[0].out.bias.data += 1
    program.update_weights(twin.state_dict())
    assert_same(generate(program.using(check_finite=True), first, 2), generate(twin, first, 2))
    program.update_weights(model.state_dict())
    program.save(tmp_path / "m.sfb")
    assert_same(generate(suffuse.load(tmp_path / "m.sfb"), first, 2), want)


def test_after_a_failed_call_the_state_must_be_reset():
    model, first = Autoregressive(), torch.randn(1, TOKENS, 16)
    program = suffuse.compile(model, (first,))
    want = generate(program, first)
    with refused("out of range"):
        program(first)
    with refused("failed halfway", "reset"):
        program(first)
    program.reset()
    assert_same(generate(program, first), want, 0)


class CausalConvolution(nn.Module):
    """As in a video VAE, the first chunk has no frames before it."""

    def __init__(self):
        super().__init__()
        self.conv, self.cache = nn.Conv3d(2, 2, 3, padding=(0, 1, 1)), None

    def forward(self, chunk):
        before = chunk[:, :, :1].expand(-1, -1, 2, -1, -1) if self.cache is None else self.cache
        frames = torch.cat([before, chunk], 2)
        self.cache = frames[:, :, -2:].clone()
        return self.conv(frames)


def test_a_cache_of_frames_stays_split(target):
    model, video = (
        nn.Sequential(CausalConvolution(), CausalConvolution()),
        torch.randn(1, 2, 4, 9, 5),
    )
    rows = {"mesh": {"h": 3}, "layouts": [(None, None, None, "h", None)], "threads": 1}
    program = suffuse.compile(model, (video[:, :, :1],), target=target, **rows)
    assert_same(torch.cat([program(x) for x in video.split(1, 2)], 2), model(video))
    assert {each["kind"] for each in program.report()["collectives"]} == {"halo_exchange"}


class Shifting(nn.Module):
    def __init__(self):
        super().__init__()
        self.pair, self.last = (torch.randn(5), torch.randn(5)), torch.zeros(5)

    def forward(self, x):
        old, self.last = self.last, x.clone()
        self.pair = self.pair[::-1]
        return old, self.pair[0] * x


def test_states_may_change_places_and_be_returned():
    model = Shifting()
    program = suffuse.compile(model, (torch.ones(5),), mesh={"x": 2}, layouts=[("x",)])
    for x in torch.randn(4, 5):
        assert_same(program(x), model(x))


def test_no_gradient_passes_through_state():
    x = torch.ones(5, requires_grad=True)
    _, y = suffuse.compile(Shifting(), (x,))(x)
    with refused("no backward pass"):
        y.sum().backward()


def test_a_state_that_changes_its_shape_is_refused_at_its_line():
    class Growing(nn.Module):
        keys = None

        def forward(self, x):
            self.keys = x if self.keys is None else torch.cat([self.keys, x])
            return self.keys.sum(0)

    with refused(line_of(Growing.forward, 1), "must keep its shape", "at an index"):
        suffuse.compile(Growing(), (torch.ones(1, 4),))
