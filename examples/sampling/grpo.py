"""Teaches a flow model to follow its prompt, by GRPO on a LoRA.

The model has learnt to paint a spot anywhere. A prompt names a quarter of the picture, and the
reward is the share of the paint that lands there. Rollouts run on one mesh and training on another.
Both are exact, so before an update each ratio of probabilities is exactly 1.
"""

import argparse
from typing import Any, NamedTuple

import peft
import torch
import torch.nn.functional as F
from torch import Tensor, nn

import suffuse

SIZE, PATCH, PROMPTS = 12, 3, 4
STEPS, WINDOW, GROUP = 6, 2, 8
FLOW = {"_class_name": "FlowMatchEulerDiscreteScheduler"}


class Block(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.qkv, self.out = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.up, self.down = nn.Linear(width, 2 * width), nn.Linear(2 * width, width)

    def forward(self, h: Tensor) -> Tensor:
        heads = self.qkv(F.layer_norm(h, h.shape[-1:])).unflatten(2, (3, 2, -1))
        attended = F.scaled_dot_product_attention(*heads.permute(2, 0, 3, 1, 4))
        h = h + self.out(attended.transpose(1, 2).flatten(2))
        result: Tensor = h + self.down(F.gelu(self.up(F.layer_norm(h, h.shape[-1:]))))
        return result


class Painter(nn.Module):
    """A small transformer that predicts a velocity."""

    def __init__(self, width: int = 48) -> None:
        super().__init__()
        self.enter, self.leave = nn.Linear(PATCH**2, width), nn.Linear(width, PATCH**2)
        self.places = nn.Parameter(torch.randn((SIZE // PATCH) ** 2, width))
        self.time, self.prompt = nn.Linear(1, width), nn.Embedding(PROMPTS, width)
        self.blocks = nn.Sequential(Block(width), Block(width))

    def forward(self, x: Tensor, t: Tensor, prompt: Tensor) -> Tensor:
        patches = F.pixel_unshuffle(x, PATCH)
        setting = self.time(t[:, None] / 250).sin() + self.prompt(prompt)
        h = self.blocks(self.enter(patches.flatten(2).mT) + self.places + setting[:, None])
        return F.pixel_shuffle(self.leave(h).mT.reshape(patches.shape), PATCH)


def pretrain(steps: int) -> Painter:
    """Plain flow matching, on spots that have nothing to do with their prompts."""
    model, batch, grid = Painter(), 64, torch.arange(SIZE)
    optimiser = torch.optim.Adam(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 1e-2, total_steps=steps)
    for _ in range(steps):
        down, across = (-((grid - 2 - (SIZE - 5) * torch.rand(2, batch, 1)) ** 2) / 6).exp()
        clean = 4 * down[:, None, :, None] * across[:, None, None, :]
        noise, sigma = torch.randn_like(clean), torch.rand(batch)
        x = clean.lerp(noise, sigma[:, None, None, None])
        velocity = model(x, 1000 * sigma, torch.randint(PROMPTS, (batch,)))
        optimiser.zero_grad()
        torch.autograd.backward(F.mse_loss(velocity, noise - clean))
        optimiser.step()
        schedule.step()
    return model.eval()


def get_reward(pictures: Tensor, prompts: Tensor) -> Tensor:
    paint = F.avg_pool2d(pictures.clamp(min=0).square(), SIZE // 2).flatten(1)
    return paint.gather(1, prompts[:, None])[:, 0] / paint.sum(1)


def update(
    policy: Any,
    optimiser: torch.optim.Optimizer,
    rollout: suffuse.Rollout,
    prompts: Tensor,
    kl: float,
) -> float:
    """Takes two steps on one rollout. Gives the largest |ratio - 1| before the first."""
    groups = get_reward(rollout.latents[:, -1], prompts).view(-1, GROUP)
    advantages = ((groups - groups.mean(1, keepdim=True)) / (groups.std() + 1e-4)).flatten()
    # A batch has all steps of half of the samples. Outside the window, only the KL term acts.
    steps = torch.arange(STEPS)
    halves = torch.randperm(len(prompts)).chunk(2)
    batches = [torch.cartesian_prod(half, steps).unbind(1) for half in halves]
    inputs = [(rollout.latents[k, i], rollout.timesteps[i], prompts[k]) for k, i in batches]
    with torch.no_grad(), policy.disable_adapter():
        references = [policy(*each) for each in inputs]

    deviations = []
    for (k, i), (x, t, prompt), reference in zip(batches, inputs, references, strict=True):
        velocity, y = policy(x, t, prompt), rollout.latents[k, i + 1]
        _, log_prob, *_ = suffuse.sde_step_with_logprob(rollout, velocity, t, x, prev_sample=y)
        ratio = (log_prob - rollout.log_probs[k, i]).exp()
        deviations.append((ratio - 1).abs().max().item())
        gain = torch.minimum(advantages[k] * ratio, advantages[k] * ratio.clamp(0.99, 1.01))
        # Between two Gaussian steps of one variance, the KL divergence is a multiple of this.
        drift = F.mse_loss(velocity, reference)
        optimiser.zero_grad()
        torch.autograd.backward(kl * drift - gain.mean())
        optimiser.step()
    return deviations[0]


class History(NamedTuple):
    rewards: list[float]
    deviations: list[float]
    # Deterministic samples, before and after.
    pictures: list[Tensor]


def train(model: Painter, rounds: int, groups: int, kl: float) -> History:
    lora = peft.LoraConfig(r=8, lora_alpha=16, target_modules=["qkv", "out", "up", "down"])
    policy: Any = peft.get_peft_model(model, lora).eval()
    adapter = {name: x for name, x in policy.named_parameters() if x.requires_grad}
    optimiser = torch.optim.Adam(adapter.values(), 1e-2)
    prompts = torch.arange(PROMPTS).repeat_interleave(groups * GROUP)
    sampler = suffuse.Sampler(
        policy,
        FLOW,
        "flow_sde",
        shape=(len(prompts), 1, SIZE, SIZE),
        steps=STEPS,
        cond={"prompt": prompts},
        mesh={"samples": 3},
        layout=("samples", None, None, None),
        exact=True,
    )
    suffuse.parallelize(
        policy, mesh={"rows": 2}, layouts=[(None, None, "rows", None), None, None], exact=True
    )

    def paint() -> Tensor:
        pictures: Tensor = sampler(seed=0, window=range(0), progress=False).latents[:, -1]
        return pictures

    history = History([], [], [paint()])
    for index in range(rounds):
        # The samples of a group start from the same latents, and differ by their steps' noise.
        starts = (index * len(prompts) + torch.arange(len(prompts))) // GROUP
        first = index % 2
        rollout = sampler(latents_seed=starts, window=range(first, first + WINDOW), progress=False)
        sampler.release()
        history.rewards.append(get_reward(rollout.latents[:, -1], prompts).mean().item())
        history.deviations.append(update(policy, optimiser, rollout, prompts, kl))
        sampler.program.update_weights(adapter, partial=True)
        print(
            f"round {index}: reward {history.rewards[-1]:.3f}, "
            f"first ratio within {history.deviations[-1]:g} of 1"
        )
    history.pictures.append(paint())
    return history


def plot(history: History, path: str) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8, 2.6), dpi=90, layout="constrained")
    curve, *panels = figure.subplots(1, 3, width_ratios=(2, 1, 1))
    curve.plot(history.rewards)
    curve.set(xlabel="round", ylabel="mean reward", ylim=(0, 1))
    for panel, pictures, title in zip(panels, history.pictures, ("before", "after"), strict=True):
        framed = F.pad(pictures.view(PROMPTS, -1, SIZE, SIZE)[:, :4], (1, 0, 1, 0), value=4)
        sheet = framed.transpose(1, 2).flatten(2).flatten(0, 1)
        panel.imshow(sheet[1:, 1:].numpy(), "gray", vmin=0, vmax=4)
        panel.set(title=title, xticks=[], yticks=[])
    names = ["top left", "top right", "bottom left", "bottom right"]
    panels[0].set_yticks([(SIZE + 1) * (row + 0.5) for row in range(PROMPTS)], names)
    figure.savefig(path)


def main(arguments: list[str] | None = None) -> History:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pretraining", type=int, default=1500, help="steps of flow matching")
    parser.add_argument("--rounds", type=int, default=100, help="rollouts to learn from")
    parser.add_argument(
        "--groups", type=int, default=4, help=f"of {GROUP} samples, for each prompt"
    )
    parser.add_argument("--kl", type=float, default=1e-3, help="how closely to keep to the model")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--plot", default="reward.png")
    options = parser.parse_args(arguments)

    torch.manual_seed(options.seed)
    history = train(pretrain(options.pretraining), options.rounds, options.groups, options.kl)
    plot(history, options.plot)
    return history


if __name__ == "__main__":
    main()
