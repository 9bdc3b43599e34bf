"""What DDP, FSDP and PyTorch's tensor parallelism do to a module, and how it is traced even so."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from suffuse.distributed.dtensors import copy_into, is_replicated
from suffuse.distributed.jobs import Job
from suffuse.distributed.meshes import describe_mesh, list_members
from suffuse.errors import Error
from suffuse.support.tensors import as_whole, is_dtensor

_FSDP = ("torch.distributed.fsdp", "torch.distributed._composable")
_TENSOR_PARALLEL = ("torch.distributed.tensor",)
_CALL_HOOKS = ("_forward_pre_hooks", "_forward_hooks")
# With these, FSDP frees what it has gathered.
_STATE_HOOKS = ("_state_dict_pre_hooks",)


def unwrap(module: nn.Module) -> nn.Module:
    """DDP must run its own code, around the module's programs."""
    return module.module if isinstance(module, DistributedDataParallel) else module


def _is_from(hook: object, packages: tuple[str, ...]) -> bool:
    return str(getattr(getattr(hook, "func", hook), "__module__", "")).startswith(packages)


def _has_hook(module: nn.Module, packages: tuple[str, ...]) -> bool:
    return any(_is_from(x, packages) for name in _CALL_HOOKS for x in vars(module)[name].values())


def _is_wrapper(module: nn.Module) -> bool:
    return isinstance(module, DistributedDataParallel) or "_fsdp_wrapped_module" in module._modules


def is_tensor_parallel(module: nn.Module) -> bool:
    """Whether hooks of its submodules pass DTensors to each other."""
    return any(
        each is not module and _has_hook(each, _TENSOR_PARALLEL) for each in module.modules()
    )


def find_obstacle(module: nn.Module) -> str | None:
    """Why a call cannot be one program: collectives of PyTorch's would have to run within it."""
    for each in module.modules():
        if _is_wrapper(each):
            return f"a {type(each).__name__} runs collectives of its own"
        if each is not module and _has_hook(each, _FSDP + _TENSOR_PARALLEL):
            return "hooks of torch.distributed run collectives between its submodules"
    return None


def list_gathered(modules: Iterable[nn.Module]) -> set[int]:
    """By `id`, the weights whose memory FSDP fills for each pass, and then frees."""
    managed = (each for each in modules if vars(each).get("_is_fsdp_managed_module"))
    return {id(x) for each in managed for x in each._parameters.values() if x is not None}


@contextmanager
def _without_hooks(module: nn.Module, names: Sequence[str]) -> Iterator[None]:
    tables = (vars(each)[name] for each in module.modules() for name in names)
    saved = [(x, dict(x)) for x in tables if any(_is_from(hook, _FSDP) for hook in x.values())]
    try:
        for table, hooks in saved:
            table.clear()
            table.update({key: hook for key, hook in hooks.items() if not _is_from(hook, _FSDP)})
        yield
    finally:
        for table, hooks in saved:
            table.clear()
            table.update(hooks)


def staying_gathered(module: nn.Module) -> AbstractContextManager[None]:
    """Lets tracing ask for the state dict in the middle of a call."""
    return _without_hooks(module, _STATE_HOOKS)


@contextmanager
def _replacing_dtensors(
    module: nn.Module, make: Callable[[Any], Tensor]
) -> Iterator[dict[int, tuple[Tensor, Tensor]]]:
    tables: list[Any] = [x for each in module.modules() for x in (each._parameters, each._buffers)]
    found = [(table, name, x) for table in tables for name, x in table.items() if is_dtensor(x)]
    # One for each, so that tied weights stay tied.
    made: dict[int, tuple[Tensor, Tensor]] = {}
    try:
        for table, name, tensor in found:
            if id(tensor) not in made:
                plain: Any = make(tensor)
                # This makes it a parameter to `isinstance`, and keeps its way back to the DTensor.
                plain._is_param = isinstance(tensor, nn.Parameter)
                made[id(tensor)] = tensor, plain
            table[name] = made[id(tensor)][1]
        yield made
    finally:
        for table, name, tensor in found:
            table[name] = tensor


@contextmanager
def gathering_weights(module: nn.Module, job: Job) -> Iterator[None]:
    """For one call, makes whole the weights that are DTensors. Their gradients are DTensors."""

    def gather(weight: Any) -> Tensor:
        members = set(list_members(weight.device_mesh))
        is_trained = weight.requires_grad and torch.is_grad_enabled()
        if is_trained and len(members) > 1 and not members <= set(job.members):
            raise Error(
                f"a weight is a DTensor on the mesh {describe_mesh(weight.device_mesh)}, over "
                "which nothing would sum its gradient; call the module that fully_shard was given, "
                "or put the weight on the program's mesh"
            )
        return as_whole(weight).view(weight.shape)

    with _replacing_dtensors(module, gather) as made:
        yield
        with torch.no_grad():
            for tensor, whole in made.values():
                # Such as a running average.
                if not isinstance(tensor, nn.Parameter) and not is_replicated(tensor):
                    copy_into(tensor, whole)


@contextmanager
def as_plain(module: nn.Module, needs_values: bool = False) -> Iterator[None]:
    """For `compile`: the module as it was before FSDP. Only `needs_values` waits for others."""
    for each in module.modules():
        if _is_wrapper(each):
            raise Error(f"module: it is or has a {type(each).__name__}; pass what that wraps")
        if _has_hook(each, _TENSOR_PARALLEL):
            raise Error(
                "module: it has the hooks of PyTorch's tensor parallelism; pass the plain module, "
                "and split its weights with weight_layouts"
            )
        if _has_hook(each, _FSDP) and callable(reshard := getattr(each, "reshard", None)):
            reshard()

    def make(weight: Any) -> Tensor:
        if needs_values or is_replicated(weight):
            plain = as_whole(weight.detach()).detach()
        else:
            plain = torch.empty(weight.shape, dtype=weight.dtype, device=weight.device)
        return (
            nn.Parameter(plain, weight.requires_grad) if isinstance(weight, nn.Parameter) else plain
        )

    with _without_hooks(module, _CALL_HOOKS + _STATE_HOOKS), _replacing_dtensors(module, make):
        yield
