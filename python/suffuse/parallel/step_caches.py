"""The step cache of a parallelized module, which is its option's or diffusers' first-block cache.

The cached values are the state of the module's programs, with one state for each context. The hooks
of diffusers only say which context a call is in, and when a pipeline starts again.
"""

import functools
import importlib
import sys
import weakref
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from torch import nn

from suffuse.calling.handover import StateChoice
from suffuse.errors import Error
from suffuse.parallel.programs import ModuleProgram
from suffuse.tracing.step_caches import StepCache, as_step_cache, find_blocks

_LISTENER = "suffuse_step_cache"
# In the place of what diffusers' hooks keep, so that no program depends on that.
_NO_STATES: dict[str, object] = {}


class CacheRequest(NamedTuple):
    """What a call is traced with."""

    cache: StepCache
    # diffusers' hooks skip blocks, and not the code between them.
    is_chain: bool


@dataclass
class _Context:
    number: int
    # diffusers' state for it, which is made anew for each run of a pipeline.
    token: object = None
    calls: int = 0
    # Those that have left its state, and their weights then.
    programs: list["weakref.ref[object]"] = field(default_factory=list)


def _list_hooks(module: nn.Module) -> list[Any]:
    registry = vars(module).get("_diffusers_hook")
    return list(registry.hooks.values()) if registry else []


def _find_first_block_hooks(module: nn.Module) -> dict[str, Any]:
    """By the paths of their blocks."""
    if (source := sys.modules.get("diffusers.hooks.first_block_cache")) is None:
        return {}
    kinds = source.FBCHeadBlockHook, source.FBCBlockHook
    found = {
        f"{name}.{index}": hook
        for name, blocks in module._modules.items()
        if isinstance(blocks, nn.ModuleList)
        for index, block in blocks.named_children()
        for hook in _list_hooks(block)
        if type(hook) in kinds
    }
    return found if found and type(next(iter(found.values()))) is kinds[0] else {}


def _listen(module: nn.Module) -> Any:
    """Gives a manager of diffusers', whose context a pipeline sets and whose states it resets."""
    hooks = importlib.import_module("diffusers.hooks.hooks")

    class Listener(hooks.ModelHook):  # type: ignore[name-defined, misc]
        _is_stateful = True

        def reset_state(self, module: nn.Module) -> nn.Module:
            self.manager.reset()
            return module

    class Token(hooks.BaseState):  # type: ignore[name-defined, misc]
        def reset(self) -> None:
            pass

    listener = Listener()
    listener.manager = hooks.StateManager(Token)
    hooks.HookRegistry.check_if_exists_or_initialize(module).register_hook(listener, _LISTENER)
    return listener.manager


class CachedSteps:
    """What `suffuse.step_caches` gives for a module.

    `skipped` has, for each context, the calls since its last start that have skipped their blocks.
    The calls of a `context` have a cache of their own, as each branch of guidance needs. A pipeline
    of diffusers names the contexts and starts them again by itself.
    """

    def __init__(self, module: nn.Module, option: StepCache | None, is_in_pipeline: bool) -> None:
        self.skipped: dict[str, list[int]] = {}
        self.context = "default"
        self._module, self._option, self._is_in_pipeline = module, option, is_in_pipeline
        self._contexts: dict[str, _Context] = {}
        self._manager = _listen(module) if option and hasattr(module, "cache_context") else None

    def reset(self) -> None:
        """Has the next call of each context run all blocks, and count from 0."""
        for context in self._contexts.values():
            context.calls, context.programs = 0, []

    def _remove(self) -> None:
        if self._manager:
            self._module._diffusers_hook.remove_hook(_LISTENER, recurse=False)  # type: ignore[operator, union-attr]

    @property
    def _is_on(self) -> bool:
        return bool(self._option or _find_first_block_hooks(self._module))

    def _enter(self, manager: Any, is_required: bool) -> str:
        """Gives the name of the call's context."""
        is_set = manager is not None and manager._context is not None
        if manager is not None and is_required and not is_set:
            raise Error(
                "step_cache: the branches of guidance need caches of their own, but the model is "
                "called outside its cache_context"
            )
        name, token = (
            (manager.context.name, manager.get_state()) if is_set else (self.context, None)
        )
        context = self._contexts.setdefault(name, _Context(len(self._contexts)))
        if context.token is not token:
            context.token, context.calls, context.programs = token, 0, []
        if not context.calls:
            self.skipped[name] = []
        return name

    @contextmanager
    def _taking_over(self) -> Iterator["CacheUse | None"]:
        """Around a compiled call. Meanwhile diffusers' hooks are out of the way."""
        hooks = _find_first_block_hooks(self._module)
        head = next(iter(hooks.values()), None)
        if head and self._option:
            raise Error("step_cache: the model has a cache of diffusers too; call disable_cache()")
        option = StepCache(head.threshold, list(hooks)) if head else self._option
        manager = head.state_manager if head else self._manager
        # Without a context, its own hooks say what is wrong.
        if option is None or (head and head.state_manager._context is None):
            yield None
            return
        name = self._enter(manager, self._is_in_pipeline)
        with ExitStack() as stack:
            swap = functools.partial(_swap, stack)
            if manager:
                swap(manager, "_context", None)
                swap(manager, "_state_cache", _NO_STATES)
            for hook in hooks.values():
                swap(hook.fn_ref, "forward", hook.fn_ref.original_forward)
            yield CacheUse(
                CacheRequest(option, bool(head)), self._contexts[name], self.skipped[name]
            )


def _swap(stack: ExitStack, owner: object, name: str, value: object) -> None:
    stack.callback(setattr, owner, name, getattr(owner, name))
    setattr(owner, name, value)


@dataclass(frozen=True)
class CacheUse:
    """By one call."""

    request: CacheRequest
    context: _Context
    skipped: list[int]

    @contextmanager
    def running(self, programs: list[ModuleProgram]) -> Iterator[None]:
        """Other programs or weights have other values, and a call that fails may leave any."""
        context, own = self.context, [x for each in programs for x in (each, each._weights)]
        resets = [id(each()) for each in context.programs] != list(map(id, own))
        context.programs = []
        for program in programs:
            program._state = StateChoice(context.number, resets)
        yield
        if any(program.skipped_steps for program in programs):
            self.skipped.append(context.calls)
        context.calls, context.programs = context.calls + 1, list(map(weakref.ref, own))


def deal_step_caches(
    option: object, components: Mapping[str, nn.Module], is_module: bool
) -> dict[str, StepCache]:
    """For a pipeline, one that is no dict goes to the denoisers."""
    if option is None:
        return {}
    if is_module or not isinstance(option, Mapping):
        names = [k for k, x in components.items() if is_module or hasattr(x, "cache_context")]
        option = dict.fromkeys(names, option)
    if not option or not option.keys() <= components.keys():
        raise Error(
            f"step_cache: expected a dict by component ({', '.join(map(repr, components))}), for "
            "those that have a stack of blocks"
        )
    caches = {name: as_step_cache(each) for name, each in option.items()}
    for name, cache in caches.items():
        find_blocks(components[name], cache)
    return caches
