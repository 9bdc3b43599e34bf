"""`parallelize`, and what undoes it or looks into it."""

import functools
import inspect
import weakref
from collections.abc import Iterable, Mapping
from typing import Any, TypeVar

from torch import nn
from torch.distributed.device_mesh import DeviceMesh

from suffuse.distributed.wrappers import unwrap
from suffuse.errors import Error, blaming
from suffuse.parallel.checkpoints import load_checkpoint
from suffuse.parallel.settings import NO_PINS, PIN_NAMES, Pins, Settings, check_pins, deal_pins
from suffuse.parallel.shared import Shared
from suffuse.parallel.step_caches import CachedSteps, deal_step_caches
from suffuse.parallel.units import Unit
from suffuse.program import PathLike, Program
from suffuse.support.tensors import describe
from suffuse.tracing.step_caches import StepCache

Model = TypeVar("Model")

# What `torch.compile` has made, each with the `id`s of the weights that it has been called with.
GRAPHS: weakref.WeakKeyDictionary[Shared, set[int]] = weakref.WeakKeyDictionary()


def _find_components(model: object) -> dict[str, nn.Module]:
    if isinstance(model, nn.Module):
        module = unwrap(model)
        return {type(getattr(module, "_orig_mod", module)).__name__: module}
    attributes = getattr(model, "__dict__", {})
    if found := {name: unwrap(x) for name, x in attributes.items() if isinstance(x, nn.Module)}:
        return found
    raise Error(
        f"model: expected a torch.nn.Module or a pipeline that has some, given {describe(model)}"
    )


def _list_units(modules: Iterable[nn.Module]) -> list[tuple[nn.Module, Unit]]:
    found = ((x, vars(x).get("_compiled_call_impl")) for root in modules for x in root.modules())
    return [(module, unit) for module, unit in found if isinstance(unit, Unit)]


def _remove_units(modules: Iterable[nn.Module]) -> None:
    for module, unit in _list_units(modules):
        vars(module).pop("_compiled_call_impl", None)
        unit.cached_steps._remove()
        if unit.replaced:
            module._compiled_call_impl = unit.replaced


def read_options(options: Mapping[str, Any]) -> tuple[Settings, Pins]:
    known = [*inspect.signature(Settings).parameters, *PIN_NAMES]
    for name in options:
        if name not in known:
            raise Error(f"{name}: there is no such option; expected one of {', '.join(known)}")
    pins = {name: value for name, value in options.items() if name in PIN_NAMES}
    if isinstance(pins.get("layouts"), str) and pins["layouts"] == "auto":
        del pins["layouts"]
    return Settings(**{k: v for k, v in options.items() if k not in PIN_NAMES}), Pins(**pins)


def parallelize(
    model: Model,
    mesh: Mapping[str, int] | DeviceMesh | None = None,
    *,
    checkpoint: PathLike | Mapping[str, PathLike] | None = None,
    step_cache: float | StepCache | Mapping[str, float | StepCache] | None = None,
    **options: Any,
) -> Model:
    """Makes a module, or each one of a pipeline, run split over `mesh`. Returns `model` itself.

    Each compiles when it is first called, and again for new shapes. It follows every change to its
    weights and settings. A part that cannot be compiled runs in PyTorch, with a `FallbackWarning`.

    The options are those of `suffuse.compile`. Without `layouts`, the compiler chooses the split.
    Under a launcher, `mesh` is by default all processes, or that of the first DTensor among the
    arguments. `target` follows the tensors' device, and `precision` PyTorch's flags. For a
    pipeline, `layouts`, `out_layouts`, `weight_layouts` and `stages` are dicts by component, or by
    a path such as "vae.decoder".

    Without `memory_limit`, the programs fit the memory that is free. With `offload`, a component
    leaves the GPUs when another is called. Modules on the meta device take their weights from
    `checkpoint`, which for a pipeline is its folder or a dict by component. Each rank reads only
    its part.

    `step_cache` is a threshold or a `StepCache`, for a module or for a pipeline's denoisers, or a
    dict by component. `step_caches` tells which calls it has skipped.
    """
    components = _find_components(model)
    settings, given = read_options({"mesh": mesh, **options})
    places = {
        f"{name}.{path}".rstrip("."): (name, path, module)
        for name, component in components.items()
        for path, module in component.named_modules()
    }
    modules = {place: module for place, (_, _, module) in places.items()}
    is_module = isinstance(model, nn.Module)
    pins = dict.fromkeys(components, given) if is_module else deal_pins(given, modules)
    for place, each in pins.items():
        with blaming(place):
            check_pins(each, modules[place], settings.mesh)

    caches = deal_step_caches(step_cache, components, is_module)
    if checkpoint is not None:
        load_checkpoint(components, checkpoint, is_module)
    _remove_units(components.values())
    undo = functools.partial(_remove_units, list(components.values()))
    shared = Shared(
        settings,
        kind="module" if is_module else "pipeline",
        undo=undo,
        programs={name: [] for name in components},
    )
    for place, (name, path, module) in places.items():
        # Two components may share a module.
        if not isinstance(module._compiled_call_impl, Unit):
            module._compiled_call_impl = Unit(
                shared, name, path, module, pins.get(place, NO_PINS), caches.get(place)
            )
    return model


def unparallelize(model: Model) -> Model:
    """Undoes `parallelize`, and lets go of the programs. Returns `model` itself."""
    _remove_units(_find_components(model).values())
    return model


def step_caches(model: object) -> dict[str, CachedSteps]:
    """Those of `step_cache` and diffusers' first-block caches, by the names that `programs` has."""
    units = ((name, x._compiled_call_impl) for name, x in _find_components(model).items())
    found = {name: unit.cached_steps for name, unit in units if isinstance(unit, Unit)}
    return {name: cache for name, cache in found.items() if cache._is_on}


def programs(model: object) -> dict[str, list[Program]]:
    """Those compiled so far, for each component of a pipeline or else by the module's class."""
    found: dict[str, list[Program]] = {}
    for name, component in _find_components(model).items():
        owners = dict.fromkeys((x.shared, x.component) for _, x in _list_units([component]))
        found[name] = [each for shared, own in owners for each in shared.programs[own]]
        weights = set(map(id, component.parameters()))
        for shared, used in list(GRAPHS.items()):
            if not weights.isdisjoint(used):
                found[name] += [each for own in shared.programs.values() for each in own]
    return found
