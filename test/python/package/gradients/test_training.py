"""A module under `parallelize` trains as it does in PyTorch."""

import copy

import diffusers
import pytest
import torch
import torch.nn.functional as F
from samples import assert_same, refused
from torch import nn
from torch.utils.checkpoint import checkpoint
from trainees import Stack, Trainee, assert_same_gradients, find_gradients, project, widen

import suffuse
from harness.sweeps import slow_case


def make_unet():
    model = diffusers.UNet2DModel(
        in_channels=2,
        out_channels=2,
        block_out_channels=(8, 16),
        layers_per_block=1,
        norm_num_groups=4,
        down_block_types=("DownBlock2D", "AttnDownBlock2D"),
        up_block_types=("AttnUpBlock2D", "UpBlock2D"),
    )
    return model, lambda: (torch.randn(2, 2, 20, 12), torch.randint(1000, (2,)))


def make_transformer():
    model = diffusers.DiTTransformer2DModel(
        num_attention_heads=2, attention_head_dim=8, in_channels=2, num_layers=2, sample_size=10
    )
    times, labels = (lambda: torch.randint(1000, (2,)) for _ in range(2))
    # Its dropout of labels draws other noise in float64.
    return model.eval(), lambda: (torch.randn(2, 2, 10, 10), times(), labels())


@pytest.mark.parametrize("make", [slow_case(make_unet), make_transformer])
def test_twenty_steps_of_adamw_follow_pytorch(make):
    model, draw = make()
    trainee, batches = Trainee(model), [draw() for _ in range(20)]

    def train(model, convert):
        # With a smaller eps, Adam turns the rounding of a gradient that is zero into a whole step.
        optimiser = torch.optim.AdamW(model.parameters(), 1e-3, eps=1e-4)
        losses = []
        for x, *rest in batches:
            loss = F.mse_loss(model(convert(x), *rest).sample, convert(x).flip(3))
            loss.backward()
            nn.utils.clip_grad_norm_(model.parameters(), 1)
            optimiser.step()
            optimiser.zero_grad()
            losses.append(loss.item())
        return torch.tensor(losses), nn.utils.parameters_to_vector(model.parameters()).float()

    (got, weights), wanted = train(trainee.split, lambda x: x), train(trainee.plain, widen)
    assert_same((got, weights.detach()), wanted, 1e-4)
    assert len(trainee.programs) == 1


@pytest.mark.parametrize(
    ("make", "mode"),
    [
        slow_case(make_unet, "bf16"),
        slow_case(make_unet, "autocast"),
        (make_transformer, "bf16"),
        (make_transformer, "autocast"),
    ],
)
def test_narrow_gradients_are_as_near_as_those_of_pytorch(make, mode, target):
    model, draw = make()
    x, *rest = draw()
    if mode == "bf16":
        model, x = model.bfloat16(), x.bfloat16()
    eager, trainee = copy.deepcopy(model), Trainee(model, target=target)

    def find(model, x):
        with torch.autocast("cpu", torch.bfloat16, mode == "autocast" and x.dtype != torch.double):
            found = find_gradients(model, [x, *rest], lambda y: y.sample.float().square().sum())
        return torch.cat([each.double().flatten() for each in found if each is not None])

    want = find(trainee.plain, x.double())
    assert (find(trainee.split, x) - want).norm() <= 1.25 * (find(eager, x) - want).norm()


def test_gradients_accumulate_and_follow_what_is_frozen():
    trainee, x = Trainee(Stack(lambda self, x: self.b(self.a(x).tanh()))), torch.randn(6, 4)
    trainee.check(x)
    for model in trainee.plain, trainee.split:
        model.a.requires_grad_(False)
    trainee.check(x)
    first, frozen = (program.report()["backward"]["flops"][0] for program in trainee.programs)
    assert frozen < first
    once = trainee.split.b.weight.grad.clone()
    project(trainee.split(x)).backward()
    assert_same(trainee.split.b.weight.grad, 2 * once)


def without_gradients(self, x):
    with torch.no_grad():
        scale = self.b(x).exp()
        same = x.to(x.dtype)
    return self.a(same) * scale


class Reversed(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, weight, gain):
        ctx.save_for_backward(x, weight)
        ctx.gain = gain
        return x @ weight, x.argmax()

    @staticmethod
    def backward(ctx, gradient, _):
        x, weight = ctx.saved_tensors
        return -ctx.gain * gradient @ weight.T, x.T @ gradient, None


def in_place(self, x):
    y = self.a(x)
    y[:, :2] = self.b(x)[:, 2:]
    return y.mul_(2).relu_()


FUNCTIONS = {
    "detach": lambda self, x: self.a(x) * self.b(x).detach(),
    "data": lambda self, x: F.linear(x, self.a.weight.data) + self.b(x),
    "detach and in place": lambda self, x: self.a(x).mul_(self.b(x).detach()),
    "in place and detach": lambda self, x: self.b(x).mul_(2).detach() * self.a(x),
    "no_grad": without_gradients,
    "a function of its own": lambda self, x: Reversed.apply(self.a(x), self.b.weight, 3)[0],
    "in place": in_place,
    "a layer used twice": lambda self, x: self.a(self.a(x).tanh()),
    "an input and a weight as results": lambda self, x: (x, self.a.bias, self.b(x)),
    "complex": lambda self, x: torch.fft.rfft(self.a(x)).abs(),
    "complex at zero": lambda self, x: torch.fft.rfft(self.a(x)[:, :1].expand(-1, 4)).abs(),
    "a weight that folds away": lambda self, x: torch.stack([self.a(x), self.b(x)])[0],
    "reentrant": lambda self, x: self.b(checkpoint(self.a, x, use_reentrant=True).sin()),
    "checkpoint": lambda self, x: checkpoint(lambda: self.a(x).sin(), use_reentrant=False) * x,
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_gradients_stop_and_pass_as_in_pytorch(name):
    trainee = Trainee(Stack(FUNCTIONS[name]))
    for _ in range(2):
        trainee.check(torch.randn(6, 4))
        for weight in (*trainee.plain.parameters(), *trainee.split.parameters()):
            weight.data.neg_()
    assert len(trainee.programs) == 1


def behind_autograds_back(self, x):
    y = self.a(x)
    with torch.no_grad():
        y.clamp_(-0.1, 0.1)
    return self.b(y)


def with_a_hook(self, x):
    y = self.a(x)
    y.register_hook(lambda gradient: 2 * gradient)
    return y


def keeping_a_loss(self, x):
    self.penalty = self.a.weight.square().sum()
    return self.b(x)


class Choosy(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.set_materialize_grads(False)
        return x + 1, x + 2

    @staticmethod
    def backward(ctx, first, second):
        return first if second is None else second


early_apply = Reversed.apply

FALLBACKS = {
    "behind autograd's back": behind_autograds_back,
    "register a hook": with_a_hook,
    "cannot be followed": lambda self, x: early_apply(self.a(x), self.b.weight, 3)[0],
    "linalg": lambda self, x: self.b(torch.linalg.matrix_exp(self.a(x)[:4])) * self.a.bias,
    "changes with each call": keeping_a_loss,
    "which of its results": lambda self, x: Choosy.apply(self.a(x))[0] * self.b(x),
}


@pytest.mark.parametrize("reason", FALLBACKS)
def test_what_runs_in_pytorch_keeps_its_gradients(reason):
    trainee = Trainee(Stack(FALLBACKS[reason]))
    with pytest.warns(suffuse.FallbackWarning, match=reason):
        trainee.check(torch.randn(6, 4))
    assert trainee.programs


def test_a_backward_hook_is_called():
    trainee = Trainee(Stack(lambda self, x: self.b(self.a(x).tanh())))
    trainee.check(torch.randn(6, 4))
    for model in trainee.plain, trainee.split:
        model.b.register_full_backward_hook(lambda _, gradients, __: (gradients[0] * 3,))
    with pytest.warns(suffuse.FallbackWarning, match="backward hook"):
        trainee.check(torch.randn(6, 4))


def test_gradients_pass_through_a_submodule_in_pytorch():
    class Opaque(nn.Linear):
        def forward(self, x):
            return super().forward(x) * len(x.detach().numpy().tolist())

    model = Stack(lambda self, x: self.b(self.c(self.a(x).detach()).tanh() + x), c=Opaque(4, 4))
    with pytest.warns(suffuse.FallbackWarning, match="Stack.c"):
        Trainee(model).check(torch.randn(6, 4))


def test_the_backend_of_torch_compile_trains():
    model, x = (
        Stack(lambda self, x: self.b(self.c(self.a(x))), c=nn.BatchNorm1d(4)),
        torch.randn(6, 4),
    )
    plain = copy.deepcopy(model).double()
    wanted = find_gradients(plain, [x.double()])
    model.compile(backend="suffuse", options={"mesh": {"x": 2}})
    assert_same_gradients(find_gradients(model, [x]), wanted)
    assert_same(model.c.running_var, plain.c.running_var.float())


def test_the_call_that_compiles_may_be_within_a_checkpoint():
    trainee, x = Trainee(Stack(lambda self, x: self.b(self.a(x).tanh()))), torch.randn(6, 4)
    wrapped = Stack(lambda self, x: checkpoint(trainee.split, x, use_reentrant=False))
    assert_same_gradients(
        find_gradients(wrapped, [x])[:1], find_gradients(trainee.plain, [x.double()])[:1]
    )


def test_an_argument_that_is_made_to_require_gradients_gets_them():
    trainee = Trainee(Stack(lambda self, x: self.a(x.requires_grad_())))
    x = torch.randn(6, 4)
    with pytest.warns(suffuse.FallbackWarning, match="requires_grad of an argument"):
        trainee.split(x).sum().backward()
    assert_same(x.grad, trainee.split.a.weight.sum(0).detach().expand(6, 4))


def test_cached_parametrizations_stay_real():
    model, x = nn.utils.parametrizations.weight_norm(nn.Linear(4, 4)), torch.randn(6, 4)
    want = model(x)
    suffuse.parallelize(model, mesh={"x": 2})
    with nn.utils.parametrize.cached(), pytest.warns(suffuse.FallbackWarning, match="cached"):
        assert_same(model(x).detach(), want)


def test_a_query_that_sees_no_key_makes_no_nan_under_dropout():
    def attend(self, x):
        y, is_seen = self.a(x)[None], torch.arange(6)[:, None].expand(6, 6) > 0
        return F.scaled_dot_product_attention(y, y, y, is_seen, dropout_p=1e-9)

    Trainee(Stack(attend)).check(torch.randn(6, 4))


def test_a_pipeline_refuses_gradients_by_name():
    model = Stack(lambda self, x: self.b(self.a(x)))
    suffuse.parallelize(model, mesh={"p": 2}, stages=suffuse.Stages(["b"], axis="p"))
    with refused("between the stages of a pipeline"):
        model(torch.randn(6, 4)).sum().backward()


@pytest.mark.parametrize("norm", [nn.BatchNorm2d, nn.InstanceNorm2d])
def test_batch_statistics_are_those_of_the_whole_field(norm, target):
    layers = (
        nn.Conv2d(2, 4, 3, padding=1),
        norm(4, affine=True, track_running_stats=True),
        nn.SiLU(),
    )
    trainee = Trainee(nn.Sequential(*layers), layouts=[(None, None, "x", None)], target=target)
    for _ in range(3):
        trainee.check(torch.randn(3, 2, 10, 6) + 1)
    for got, want in zip(trainee.split.buffers(), trainee.plain.buffers(), strict=True):
        assert_same(got, want.to(got.dtype))
    assert len(trainee.programs) == 1
    x = torch.randn(3, 2, 10, 6)
    assert_same(trainee.split.eval()(x).detach(), trainee.plain.eval()(x.double()).float())


DROPOUTS = {
    "dropout": lambda x: F.dropout(x, 0.3),
    "channels": lambda x: F.dropout2d(x, 0.3),
    "alpha": lambda x: F.alpha_dropout(x, 0.3, True),
    "attention": lambda x: F.scaled_dot_product_attention(x * 0, x * 0, x, dropout_p=0.3),
}


@pytest.mark.parametrize("name", DROPOUTS)
def test_dropout_is_the_same_on_any_mesh_and_has_the_moments_of_pytorchs(name, target):
    x, found = torch.randn(64, 48, 6, 4), []
    for ranks in 1, 3:
        model = Stack(lambda self, x: DROPOUTS[name](x))
        suffuse.parallelize(
            model, mesh={"x": ranks}, layouts=[(None, None, "x", None)], target=target
        )
        torch.manual_seed(3)
        y = model(x.requires_grad_())
        found.append((y.detach(), *torch.autograd.grad(y, x, x.detach())))
    assert_same(*found)
    (y, gradient), want = found[0], DROPOUTS[name](x).detach()
    assert abs(y.mean() - want.mean()) < 0.02
    assert abs(y.std() / want.std() - 1) < 0.04
    assert not model(x).equal(y)
    if name != "alpha":
        # It is linear, so the backward pass has the same mask if these agree.
        assert_same((gradient * x.detach()).sum(), (y * x.detach()).sum(), 1e-4)


class Deep(nn.Module):
    def __init__(self, has_checkpoints=False):
        super().__init__()
        self.has_checkpoints = has_checkpoints
        self.blocks = nn.ModuleList(
            nn.Sequential(nn.Linear(16, 64), nn.GELU(), nn.Linear(64, 16)) for _ in range(6)
        )

    def forward(self, x):
        for block in self.blocks:
            x = x + (
                checkpoint(block, x, use_reentrant=False) if self.has_checkpoints else block(x)
            )
        return x


def measure(model, **options):
    trainee = Trainee(model, **{"layouts": [("x", None)]} | options)
    trainee.check(torch.randn(1200, 16))
    return trainee.programs[0].report()


def test_what_is_saved_stays_split():
    one, four = (measure(Deep(), mesh={"x": ranks}) for ranks in (1, 4))
    assert max(four["saved_bytes"]) <= 0.26 * one["saved_bytes"][0]


def test_a_checkpoint_saves_only_its_inputs():
    plain, marked = measure(Deep()), measure(Deep(has_checkpoints=True))
    assert marked["saved_bytes"][0] <= 6 * 400 * 16 * 4 < plain["saved_bytes"][0] / 4
    assert marked["backward"]["flops"][0] > plain["backward"]["flops"][0]


def test_a_memory_limit_is_met_by_computing_again():
    plain = measure(Deep())
    limit = int(max(plain["peak_bytes"]) * 0.7)
    limited = measure(Deep(), memory_limit=limit)
    assert max(limited["peak_bytes"]) <= limit
    assert limited["saved_bytes"][0] < plain["saved_bytes"][0]
