"""The modules that the pack runs, in plain PyTorch.

The transformers have the widths and the operations of Flux.1 and of Wan 2.1 14B, and none of their
weights. A turn is a table [tokens, depth / 2, 2] of cosines and sines.
"""

import torch
import torch.nn.functional as F
from torch import nn

import suffuse


class Function(nn.Module):
    """Calls `function` with the inputs, and then with these layers."""

    def __init__(self, function, *layers):
        super().__init__()
        self.function, self.layers = function, nn.ModuleList(layers)

    def forward(self, *inputs):
        return self.function(*inputs, *self.layers)


def attend(q, k, v, mask=None, is_causal=False):
    """Takes and returns [batch, tokens, heads, depth]."""
    q, k, v = (x.transpose(1, 2) for x in (q, k, v))
    group = q.shape[1] // k.shape[1]

    def run(q, k, v):
        return F.scaled_dot_product_attention(
            q, k, v, mask, is_causal=is_causal, enable_gqa=group > 1
        )

    if q.dtype != torch.float64:
        return run(q, k, v).transpose(1, 2)
    # In float64 PyTorch stores the scores, and those of all heads would fill the card.
    heads = map(run, q.split(group, 1), k.split(1, 1), v.split(1, 1))
    return torch.cat(list(heads), 1).transpose(1, 2)


def rotate(x, turn):
    cos, sin = turn[:, None].unbind(-1)
    a, b = x.to(turn.dtype).unflatten(-1, (-1, 2)).unbind(-1)
    return torch.stack([a * cos - b * sin, a * sin + b * cos], -1).flatten(-2).to(x.dtype)


def modulate(x, shift, scale):
    return F.layer_norm(x, x.shape[-1:], eps=1e-6) * (1 + scale) + shift


def make_perceptron(width, hidden):
    return nn.Sequential(nn.Linear(width, hidden), nn.GELU("tanh"), nn.Linear(hidden, width))


class Projections(nn.Module):
    """Queries, keys and values. The first two are normalised by heads, or across them."""

    def __init__(self, width, depth, across_heads=False):
        super().__init__()
        self.q, self.k, self.v = (nn.Linear(width, width) for _ in range(3))
        normalised = width if across_heads else depth
        self.q_norm, self.k_norm = (nn.RMSNorm(normalised, 1e-6) for _ in range(2))
        self.depth = depth

    def forward(self, x, context):
        def finish(y, norm):
            y = norm(y.unflatten(-1, (-1, *norm.normalized_shape)))
            return y.reshape(*y.shape[:2], -1, self.depth)

        v = self.v(context).unflatten(-1, (-1, self.depth))
        return finish(self.q(x), self.q_norm), finish(self.k(context), self.k_norm), v


class FluxStream(nn.Module):
    """The text's or the image's half of a double block."""

    def __init__(self, width, depth):
        super().__init__()
        self.modulation, self.project = nn.Linear(width, 6 * width), Projections(width, depth)
        self.out, self.perceptron = nn.Linear(width, width), make_perceptron(width, 4 * width)

    def begin(self, x, embedding):
        shift, scale, *rest = self.modulation(embedding)[:, None].chunk(6, -1)
        y = modulate(x, shift, scale)
        return self.project(y, y), rest

    def end(self, x, attended, gate, shift, scale, last_gate):
        x = x + gate * self.out(attended)
        return x + last_gate * self.perceptron(modulate(x, shift, scale))


class FluxSingleBlock(nn.Module):
    def __init__(self, width, depth):
        super().__init__()
        self.modulation, self.project = nn.Linear(width, 3 * width), Projections(width, depth)
        self.up, self.out = nn.Linear(width, 4 * width), nn.Linear(5 * width, width)

    def forward(self, x, embedding, turn):
        shift, scale, gate = self.modulation(embedding)[:, None].chunk(3, -1)
        y = modulate(x, shift, scale)
        q, k, v = self.project(y, y)
        attended = attend(rotate(q, turn), rotate(k, turn), v).flatten(2)
        return x + gate * self.out(torch.cat([attended, F.gelu(self.up(y), approximate="tanh")], 2))


class Transformer(nn.Module):
    """Predicts a velocity for f32 latents [batch, tokens, 64], at times from 0 to 1000."""

    def __init__(self, width):
        super().__init__()
        self.stem, self.head = nn.Linear(64, width), nn.Linear(width, 64)
        self.embed = nn.Linear(1, width)

    def forward(self, latents, t, text, turn):
        embedding = F.silu(self.embed((t[:, None] / 1000).to(text.dtype)))
        x = self.run_blocks(self.stem(latents.to(text.dtype)), embedding, text, turn)
        return self.head(F.layer_norm(x, x.shape[-1:])).to(latents.dtype)


class FluxBlocks(Transformer):
    """One double block and two single ones, which is the model's proportion."""

    def __init__(self, width, depth):
        super().__init__(width)
        self.text, self.image = FluxStream(width, depth), FluxStream(width, depth)
        self.singles = nn.ModuleList(FluxSingleBlock(width, depth) for _ in range(2))

    def run_blocks(self, x, embedding, text, turn):
        (text_heads, text_rest), (heads, rest) = (
            self.text.begin(text, embedding),
            self.image.begin(x, embedding),
        )
        q, k, v = (torch.cat(pair, 1) for pair in zip(text_heads, heads, strict=True))
        attended, words = attend(rotate(q, turn), rotate(k, turn), v).flatten(2), text.shape[1]
        text = self.text.end(text, attended[:, :words], *text_rest)
        x = torch.cat([text, self.image.end(x, attended[:, words:], *rest)], 1)
        for block in self.singles:
            x = block(x, embedding, turn)
        return x[:, words:]


class WanBlock(Transformer):
    def __init__(self, width, depth, hidden):
        super().__init__(width)
        self.modulation, self.norm = nn.Linear(width, 6 * width), nn.LayerNorm(width)
        self.own, self.cross = (Projections(width, depth, across_heads=True) for _ in range(2))
        self.own_out, self.cross_out = nn.Linear(width, width), nn.Linear(width, width)
        self.perceptron = make_perceptron(width, hidden)

    def run_blocks(self, x, embedding, text, turn):
        # The norms and the gates work in the type of the table, which is wider.
        wide, narrow = turn.dtype, x.dtype
        shift, scale, gate, *last = self.modulation(embedding)[:, None].to(wide).chunk(6, -1)
        y = modulate(x.to(wide), shift, scale).to(narrow)
        q, k, v = self.own(y, y)
        x = (x + gate * self.own_out(attend(rotate(q, turn), rotate(k, turn), v).flatten(2))).to(
            narrow
        )
        x = x + self.cross_out(attend(*self.cross(self.norm(x), text)).flatten(2))
        y = modulate(x.to(wide), *last[:2]).to(narrow)
        return (x + last[2] * self.perceptron(y)).to(narrow)


class FlowLoop(nn.Module):
    """Euler's steps along a flow."""

    STEPS = 4

    def __init__(self, network):
        super().__init__()
        self.network = network

    def forward(self, x, *conditions):
        for step in range(self.STEPS):
            t = x.new_full((1,), 1000 * (1 - step / self.STEPS))
            x = x - self.network(x, t, *conditions) / self.STEPS
        return x


class SampledFlowLoop(FlowLoop):
    """The same as a loop of the compiled program, whose steps become a CUDA graph."""

    def forward(self, x, *conditions):
        return suffuse.sample(
            lambda x, t: self.network(x, t, *conditions),
            x,
            {"_class_name": "FlowMatchEulerDiscreteScheduler"},
            sigmas=1 - torch.arange(self.STEPS, device=x.device) / self.STEPS,
        )


class ReusingNetwork(nn.Module):
    """Runs `network` at the first and the third step of a `FlowLoop`, and reuses it between.

    The predicate is a value on the device, and no rounding can change it.
    """

    def __init__(self, network):
        super().__init__()
        self.network, self.stem, self.last = network, network.stem, None

    def forward(self, x, t, *conditions):
        if self.last is None:
            self.last = self.network(x, t, *conditions)
            return self.last
        is_due = ((t[0] / 250).round() % 2 == 0) & x.isfinite().all()
        sides = lambda: self.network(x, t, *conditions), self.last.clone
        # Outside a trace, `torch.cond` would compile its branches.
        is_traced = torch.compiler.is_compiling()
        self.last = torch.cond(is_due, *sides) if is_traced else sides[not is_due]()
        return self.last


class DecoderLevel(nn.Module):
    """The last level of an image VAE's decoder: twice the resolution, and a residual block."""

    def __init__(self, width):
        super().__init__()
        self.up, self.skip = (
            nn.Conv2d(2 * width, 2 * width, 3, padding=1),
            nn.Conv2d(2 * width, width, 1),
        )
        self.block = nn.Sequential(
            *(nn.GroupNorm(8, 2 * width), nn.SiLU(), nn.Conv2d(2 * width, width, 3, padding=1)),
            *(nn.GroupNorm(8, width), nn.SiLU(), nn.Conv2d(width, width, 3, padding=1)),
        )
        self.head = nn.Conv2d(width, 3, 3, padding=1)

    def forward(self, x):
        x = self.up(F.interpolate(x, scale_factor=2.0))
        return self.head(self.skip(x) + self.block(x))
