"""diffusers' schedulers in the loop of its pipelines for image to image, with given noise."""

import copy
import sys
from contextlib import ExitStack
from unittest import mock

import diffusers
import torch
from toys import draw

from harness.sampling import STEP_STREAM

X = torch.randn(2, 3, 7, 4, generator=torch.Generator().manual_seed(0))
SPLIT = {"mesh": {"h": 3}, "layout": (None, None, "h", None)}
SD = {"beta_start": 0.00085, "beta_end": 0.012, "beta_schedule": "scaled_linear"}


def make(name, **config):
    return getattr(diffusers.schedulers, f"{name}Scheduler")(**config)


def model(x, t):
    """It feels its neighbours, and times of any size."""
    t = t.reshape(-1, 1, 1, 1)
    return 0.4 * (x + x.roll(1, 2)).tanh() + 0.2 * (t / 50).sin() + 0.2 * t.tanh()


def draw_as_seed(seed):
    return lambda call: draw(X.shape, seed, call, STEP_STREAM)


def run_plainly(scheduler, x, steps, start=0, noise=None, timing=None, model=model, **stepping):
    """The latents after each call of the model. `noise` gives what a call draws."""
    scheduler, name = copy.deepcopy(scheduler), type(scheduler).__name__
    scheduler.set_timesteps(steps, **timing or {})
    first, timesteps = start * getattr(scheduler, "order", 1), scheduler.timesteps
    if hasattr(scheduler, "set_begin_index"):
        scheduler.set_begin_index(first)
    # Their pipelines leave out the last.
    end = len(timesteps) - (name in ("SCMScheduler", "DDPMWuerstchenScheduler"))
    modules = [sys.modules[cls.__module__] for cls in type(scheduler).__mro__]
    x, path, clean = x.double(), [], None
    for call in range(first, end):
        t = timesteps[call]
        scaled = getattr(scheduler, "scale_model_input", lambda x, _: x)(x, t)
        output = model(scaled, t.double().expand(len(x)))
        with ExitStack() as stack:
            for module in (each for each in modules if noise and hasattr(each, "randn_tensor")):
                drawn = noise(call).double()
                stack.enter_context(mock.patch.object(module, "randn_tensor", return_value=drawn))
            if name == "CogVideoXDPMScheduler":
                back = timesteps[call - 1] if call > first else None
                x, clean = scheduler.step(output, clean, t, back, x, **stepping)
            else:
                t = t.expand(len(x)) if name == "DDPMWuerstchenScheduler" else t
                x = scheduler.step(output, t, x, **stepping)[0]
        path.append(x := x.double())
    return path
