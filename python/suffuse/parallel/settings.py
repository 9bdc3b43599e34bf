"""The options of `parallelize`, and what they mean for one call."""

import copy
import math
import reprlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any

import torch
from torch import Tensor, nn
from torch.distributed.device_mesh import DeviceMesh

from suffuse import toolchain
from suffuse.distributed.dtensors import check_members
from suffuse.distributed.jobs import Job
from suffuse.distributed.launchers import ALONE, find_job, find_world
from suffuse.errors import Error, blaming
from suffuse.placement.layouts import check_mesh, check_ranks, find_weight_layouts
from suffuse.placement.options import (
    Options,
    check_links,
    check_memory_limit,
    check_precision,
    check_quantize,
    check_switch,
)
from suffuse.placement.stages import Stages, check_stages
from suffuse.sessions import Resources
from suffuse.support.checks import check_devices, check_threads, check_word


@dataclass(frozen=True)
class Pins:
    """The options that speak of one module's arguments, results, weights and submodules."""

    layouts: Any = None
    out_layouts: Any = None
    weight_layouts: Any = None
    stages: Stages | None = None


NO_PINS = Pins()
PIN_NAMES = [each.name for each in fields(Pins)]


def check_pins(pins: Pins, module: nn.Module, mesh: Mapping[str, int]) -> None:
    """As far as that is possible without a call."""
    for name in ("layouts", "out_layouts"):
        if not isinstance(given := getattr(pins, name), list | tuple | Mapping | None):
            raise Error(f"{name}: expected a list or a dict, given {reprlib.repr(given)}")
    find_weight_layouts(pins.weight_layouts, module, mesh)
    check_stages(pins.stages, module, mesh)


def deal_pins(given: Pins, modules: Mapping[str, nn.Module]) -> dict[str, Pins]:
    """From the options of a pipeline, each of which is a dict by the paths of `modules`."""
    dealt: dict[str, dict[str, Any]] = {}
    for name in PIN_NAMES:
        option = {} if getattr(given, name) is None else getattr(given, name)
        if not isinstance(option, Mapping) or not all(path in modules for path in option):
            components = ", ".join(repr(path) for path in modules if "." not in path)
            raise Error(
                f"{name}: for a pipeline, expected a dict by component ({components}) or by a path "
                f"below one, given {reprlib.repr(option)}"
            )
        for path, entry in option.items():
            dealt.setdefault(path, {})[name] = entry
    return {path: Pins(**options) for path, options in dealt.items()}


def allows_tf32() -> bool:
    backends = torch.backends
    # PyTorch 2.9 has new flags, and once those are set it refuses to read the old ones.
    if hasattr(backends.cudnn, "conv"):
        return {backends.cuda.matmul.fp32_precision, backends.cudnn.conv.fp32_precision} == {"tf32"}
    return bool(backends.cuda.matmul.allow_tf32 and backends.cudnn.allow_tf32)


class Settings:
    def __init__(
        self,
        mesh: object = None,
        ranks: object = None,
        memory_limit: object = None,
        links: object = None,
        target: object = None,
        precision: object = None,
        quantize: object = None,
        offload: object = False,
        exact: object = False,
        threads: object = None,
        strict: object = False,
        devices: object = None,
    ) -> None:
        self._job, self._is_default = find_job(mesh), mesh is None and ranks is None
        size = (self._job or find_world()).size
        self.mesh = check_mesh({"x": size} if mesh is None and size > 1 else mesh)
        self.rank_count = math.prod(self.mesh.values())
        if self.rank_count > 1 and size not in (1, self.rank_count):
            raise Error(
                f"mesh: it has {self.rank_count} ranks, but {size} processes were started; leave "
                "it out to have one for each process, or pass a DeviceMesh of some of them"
            )
        self.ranks = check_ranks(ranks, self.mesh, is_placed=self._job is not None)
        self.memory_limit = check_memory_limit(memory_limit)
        self.links = check_links(links, self.mesh)
        self.target = None if target is None else check_word("target", target)
        self.precision = None if precision is None else check_precision(precision)
        self.quantize = check_quantize(quantize, self.precision)
        self.offloads = check_switch("offload", offload)
        self.exact = check_switch("exact", exact)
        self.threads, self.strict = check_threads(threads), check_switch("strict", strict)
        self.devices = check_devices(devices)
        if self.target:
            with blaming("target"):
                toolchain.check_target(self.target)

    @property
    def job(self) -> Job:
        return ALONE if self.rank_count == 1 else self._job or find_world()

    def adopt(self, mesh: DeviceMesh) -> "Settings":
        """For a call with DTensors on `mesh`, which becomes the mesh if none was given."""
        if not self._is_default:
            check_members(mesh, self.job, self.rank_count, self.mesh)
            return self
        other = copy.copy(self)
        other._job, other.mesh, other._is_default = find_job(mesh), check_mesh(mesh), False
        other.rank_count = mesh.size()
        return other

    def find_options(self, device: torch.device, pins: Pins, has_dtensors: bool) -> Options:
        target = self.target or ("cuda" if device.type == "cuda" else "cpu")
        is_tf32 = target.startswith("cuda") and allows_tf32()
        precision = self.precision or ("tf32" if is_tf32 else "f32")
        strict = self.strict and pins != NO_PINS
        # A DTensor says where an argument is, and not that the other axes should stay idle.
        is_auto = has_dtensors and pins == NO_PINS
        return Options(
            target, strict, is_auto, None, self.links, precision, self.exact, quantize=self.quantize
        )

    def find_resources(self, options: Options, device: torch.device) -> Resources:
        target = options.target.partition(":")[0]
        gpu = device.index if device.type == "cuda" else None
        own = [gpu] if gpu is not None and self.rank_count == 1 else []
        devices = (*(self.devices or own),) * (target == "cuda")
        return Resources(target, self.threads, devices, self._job, gpu)

    def factor_mesh(self, tensors: Sequence[Tensor]) -> dict[str, int]:
        """An axis splits one dimension, so a small batch, such as guidance's two, gets its own."""
        shape = max((tensor.shape for tensor in tensors), key=math.prod, default=())
        batch = math.gcd(shape[0], self.rank_count) if len(shape) > 1 else 1
        if len(self.mesh) != 1 or self.links or batch in (1, self.rank_count):
            return self.mesh
        (axis,) = self.mesh
        return {f"{axis}_batch": batch, axis: self.rank_count // batch}
