"""One module with its inputs, and how Suffuse and PyTorch run it."""

import copy
import os
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from unittest import mock

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

import suffuse
from models import FlowLoop, SampledFlowLoop

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
ATTENTION = [
    SDPBackend.CUDNN_ATTENTION,
    SDPBackend.FLASH_ATTENTION,
    SDPBackend.EFFICIENT_ATTENTION,
    SDPBackend.MATH,
]


def copy_sharing_weights(module):
    return copy.deepcopy(module, {id(weight): weight for weight in module.parameters()})


class Parallelized:
    """Looks like a program."""

    def __init__(self, module, **options):
        self.module = suffuse.parallelize(copy_sharing_weights(module), **options)

    def __call__(self, *inputs):
        with warnings.catch_warnings(action="error", category=suffuse.FallbackWarning):
            return self.module(*inputs)

    def list_programs(self):
        return [each for programs in suffuse.programs(self.module).values() for each in programs]

    def choices(self):
        return [choice for program in self.list_programs() for choice in program.choices()]

    def report(self):
        (program,) = self.list_programs()
        return program.report()


@dataclass
class Trial:
    name: str
    # Gives the module, in f32, and its inputs, on the default device.
    make: Callable
    dtype: torch.dtype = torch.bfloat16
    ranks: tuple = (1,)
    # The layout of the first input, on the mesh axis "h".
    layout: tuple | None = None
    # For suffuse.compile, and for the runtime.
    options: dict = field(default_factory=dict)
    environment: dict = field(default_factory=dict)
    is_timed: bool = False
    # In place of `make` for the timing, if that is too large to check in float64.
    make_timed: Callable | None = None
    is_parallelized: bool = False
    # cuDNN's gradient of attention is not.
    is_repeatable: bool = True

    def build(self, device=DEVICE, is_timed=False):
        torch.manual_seed(0)
        with torch.device(device):
            module, inputs = ((is_timed and self.make_timed) or self.make)()
        # diffusers' models have chosen which of their tensors stay wide.
        module = module if self.is_parallelized else module.to(self.dtype)
        return module.eval().requires_grad_(False), tuple(inputs)

    def compile(self, module, inputs, ranks=1, target="cuda"):
        options = self.options | {"mesh": {"h": ranks}, "target": target}
        if self.is_parallelized:
            return Parallelized(module, **options)
        if isinstance(module, FlowLoop):
            module = SampledFlowLoop(module.network).eval()
        layouts = [self.layout, *[None] * (len(inputs) - 1)]
        with mock.patch.dict(os.environ, self.environment):
            program = suffuse.compile(module, inputs, layouts=layouts, **options)
            # The runtime reads the environment as it loads.
            program.choices()
        return program

    def run_in_pytorch(self, module, inputs):
        is_tf32 = self.options.get("precision") == "tf32"
        torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = is_tf32
        with sdpa_kernel(ATTENTION, set_priority=True):
            return module(*inputs)
