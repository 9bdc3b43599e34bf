"""Collects rollouts of a flow with Suffuse, and makes one update of the policy with PyTorch.

The update follows GRPO: samples that score above the mean of their group become more likely.
"""

import argparse

import torch
from torch import Tensor, nn

import suffuse


class Policy(nn.Module):
    """Predicts a velocity. It is untrained: put yours here."""

    def __init__(self, channels: int, width: int = 16) -> None:
        super().__init__()
        self.enter = nn.Conv2d(channels, width, 3, padding=1)
        self.time = nn.Linear(1, width)
        self.leave = nn.Conv2d(width, channels, 3, padding=1)

    def forward(self, x: Tensor, t: Tensor) -> Tensor:
        hidden = self.enter(x) + self.time(t[:, None] / 1000)[:, :, None, None]
        velocity: Tensor = x + self.leave(nn.functional.silu(hidden))
        return velocity


def get_reward(rollout: suffuse.Rollout) -> Tensor:
    """Brighter is better."""
    return rollout.latents[:, -1].mean(dim=(1, 2, 3))


def update(policy: Policy, rollout: suffuse.Rollout, rate: float) -> None:
    reward = get_reward(rollout)
    advantage = (reward - reward.mean()) / reward.std()
    optimiser = torch.optim.Adam(policy.parameters(), lr=rate)
    for step, timestep in enumerate(rollout.timesteps):
        before, after = rollout.latents[:, step], rollout.latents[:, step + 1]
        velocity = policy(before, timestep.expand(len(before)))
        _, log_prob, *_ = suffuse.sde_step_with_logprob(
            rollout, velocity, timestep, before, prev_sample=after
        )
        ratio = (log_prob - rollout.log_probs[:, step]).exp()
        gain = torch.minimum(advantage * ratio, advantage * ratio.clamp(0.8, 1.2))
        torch.autograd.backward(-gain.mean())
    optimiser.step()


def main(arguments: list[str] | None = None) -> tuple[float, float]:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--group", type=int, default=64, help="samples that are compared")
    parser.add_argument("--size", type=int, default=32)
    parser.add_argument("--steps", type=int, default=10)
    parser.add_argument("--ranks", type=int, default=2)
    options = parser.parse_args(arguments)

    torch.manual_seed(0)
    policy = Policy(channels=3)
    sampler = suffuse.Sampler(
        policy,
        {"_class_name": "FlowMatchEulerDiscreteScheduler", "shift": 3.0},
        suffuse.Solver("flow_sde", noise_level=0.7),
        shape=(options.group, 3, options.size, options.size),
        steps=options.steps,
        mesh={"rows": options.ranks},
        layout=(None, None, "rows", None),
    )
    rollout = sampler(seed=0)
    update(policy, rollout, rate=0.01)
    sampler.program.update_weights(policy.state_dict())

    before, after = (float(get_reward(each).mean()) for each in (rollout, sampler(seed=0)))
    print(f"mean reward {before:.4f} before the update, and {after:.4f} after it")
    return before, after


if __name__ == "__main__":
    main()
