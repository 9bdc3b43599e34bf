"""What a call of a parallelized module goes through."""

import functools
import inspect
from collections.abc import Callable, Hashable, Sequence
from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd import forward_ad
from torch.nn.utils import parametrize
from torch.overrides import _get_current_function_mode_stack
from torch.utils._device import DeviceContext

from suffuse.calling.convention import name_positions
from suffuse.distributed.dtensors import find_mesh
from suffuse.distributed.launchers import has_group
from suffuse.distributed.wrappers import find_obstacle, gathering_weights, is_tensor_parallel
from suffuse.errors import Error, JobError, TraceError
from suffuse.importer.parts import EagerPart
from suffuse.parallel.arguments import Arguments
from suffuse.parallel.dtensors import gathering_arguments, list_dtensors, place_results
from suffuse.parallel.eager_calls import UnevenError, compiles_nothing, compiling_nothing
from suffuse.parallel.planning import Planner
from suffuse.parallel.plans import Plan
from suffuse.parallel.settings import Pins
from suffuse.parallel.shared import Shared
from suffuse.parallel.sizes import SizeWatcher, find_watcher, pausing_watcher, watching_sizes
from suffuse.parallel.step_caches import CachedSteps, CacheUse
from suffuse.tracing.state import HOOKS
from suffuse.tracing.step_caches import StepCache

# The signs of one in why a module is open. Its submodules' programs could not give it either.
_SECOND_DERIVATIVE = ("a second derivative", "requires_grad of an argument")


def _has_users_mode() -> bool:
    modes = _get_current_function_mode_stack()  # type: ignore[no-untyped-call]
    return not all(isinstance(mode, SizeWatcher | DeviceContext) for mode in modes)


def _is_observed() -> bool:
    """Whether a tracer, a counter or a transform wants to see the module's own ops."""
    return bool(
        torch.compiler.is_dynamo_compiling()
        or torch._C._len_torch_dispatch_stack()
        or (torch._C._len_torch_function_stack() and _has_users_mode())
        or torch._C._is_tracing()
        or torch._C._functorch.peek_interpreter_stack()
        or forward_ad._current_level >= 0
        or compiles_nothing.get()
    )


def _call_with_hooks(module: nn.Module, forward: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    for key, hook in tuple(module._forward_pre_hooks.items()):
        if key in module._forward_pre_hooks_with_kwargs:
            args, kwargs = hook(module, args, kwargs) or (args, kwargs)
        elif (changed := hook(module, args)) is not None:
            args = changed if isinstance(changed, tuple) else (changed,)
    result, has_failed = None, True
    try:
        result, has_failed = forward(args, kwargs), False
    finally:
        for key, hook in tuple(module._forward_hooks.items()):
            if not has_failed or key in module._forward_hooks_always_called:
                given = (args, kwargs) if key in module._forward_hooks_with_kwargs else (args,)
                changed = hook(module, *given, result)
                result = result if changed is None else changed
    return result


def _outline(module: nn.Module) -> Hashable:
    """What decides, most often, whether a module can be captured."""
    return tuple(
        (type(x), x.training, id(vars(x).get("forward")), *(tuple(vars(x)[name]) for name in HOOKS))
        for x in module.modules()
    )


class Unit:
    """It is the module's `_compiled_call_impl`, which PyTorch leaves out of copies and pickles."""

    def __init__(
        self,
        shared: Shared,
        component: str,
        path: str,
        module: nn.Module,
        pins: Pins,
        cache: StepCache | None = None,
    ) -> None:
        self.shared, self.component, self._path = shared, component, path
        self._module, self._pins = module, pins
        self._name = f"{component}.{path}" if path else component
        # What `module.compile()` had put there.
        self.replaced = vars(module).get("_compiled_call_impl")
        self.cached_steps = CachedSteps(module, cache, shared.kind == "pipeline")
        self._planner: Planner | None = None
        # By the arguments for which the module is open: why, and its outline then.
        self._faults: dict[Hashable, tuple[str, Hashable]] = {}

    def __reduce__(self) -> Any:
        return type(None), ()

    @functools.cached_property
    def _names(self) -> list[str]:
        return name_positions(inspect.signature(self._module.forward), 0)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        module = self._module
        if _is_observed() or not self._is_worthwhile(args, kwargs):
            return module._call_impl(*args, **kwargs)  # type: ignore[no-untyped-call]
        if module._forward_hooks or module._forward_pre_hooks:
            return _call_with_hooks(module, self._forward, args, kwargs)
        return self._forward(args, kwargs)

    def _is_worthwhile(self, args: Any, kwargs: Any) -> bool:
        hooks, watcher = nn.modules.module, find_watcher()
        if hooks._global_forward_hooks or hooks._global_forward_pre_hooks:
            self.shared.report("The model", "a forward hook is registered for all modules")
            return False
        module = self._module
        own = module._backward_hooks or module._backward_pre_hooks
        if torch.is_grad_enabled() and (
            own or hooks._global_backward_hooks or hooks._global_backward_pre_hooks
        ):
            self.shared.report(f"The code of {self._name}", "it has a backward hook")
            return False
        if parametrize._cache_enabled:
            self.shared.report("The model", "it is called within parametrize.cached()")
            return False
        if not self._path:
            return True
        with pausing_watcher():
            # A norm or an activation alone would cost more to hand over than to compute.
            has_products = any(weight.ndim > 1 for weight in self._module.parameters())
            return has_products and not (watcher and watcher.varies((args, kwargs)))

    def _forward(self, args: Any, kwargs: Any) -> Any:
        if not has_group():
            return self._compile_or_open(args, kwargs, ())
        module, shared = self._module, self.shared
        obstacle = find_obstacle(module)
        if obstacle and is_tensor_parallel(module):
            return self._open(obstacle, args, kwargs, ())
        with shared.turn, pausing_watcher():
            dtensors = list_dtensors((args, kwargs))
            if (mesh := find_mesh(dtensors)) is not None:
                shared.settings = shared.settings.adopt(mesh)
        if obstacle:
            return place_results(self._open(obstacle, args, kwargs, dtensors), dtensors)
        with gathering_weights(module, shared.settings.job):
            return place_results(self._compile_or_open(args, kwargs, dtensors), dtensors)

    def _compile_or_open(self, args: Any, kwargs: Any, dtensors: Sequence[Tensor]) -> Any:
        watcher = find_watcher()
        with self.shared.turn, pausing_watcher():
            reason, result = self._try_to_run(args, kwargs)
            if watcher:
                watcher.note(result)
        return result if reason is None else self._open(reason, args, kwargs, dtensors)

    def _open(self, reason: str, args: Any, kwargs: Any, dtensors: Sequence[Tensor]) -> Any:
        """Runs the module's own code, which gets these DTensors whole."""
        try:
            is_whole = any(sign in reason for sign in _SECOND_DERIVATIVE)
            with (
                gathering_arguments((args, kwargs), dtensors) as (args, kwargs),
                compiling_nothing() if is_whole else watching_sizes((args, kwargs)),
            ):
                result = self._module.forward(*args, **kwargs)
        except Exception:
            # Most likely tracing has failed for the same cause, which the next call will not have.
            self._faults.clear()
            self.shared.forget_faults()
            raise
        # Only now, since a mistake in the call is for PyTorch to report.
        self.shared.report(f"The code of {self._name}", reason)
        return result

    def _try_to_run(self, args: Any, kwargs: Any) -> tuple[str | None, Any]:
        """Gives the reason why the module is open, or else its result."""
        try:
            arguments = Arguments(args, kwargs, self._names)
        except Error as error:
            return f"the argument {error}", None
        key = arguments.tree, torch.is_grad_enabled()
        if self._faults and (fault := self._faults.get(key)):
            if fault[1] == _outline(self._module):
                return fault[0], None
            self._faults.clear()
            if self._planner:
                self._planner.forget_misses()
        try:
            # No gradient passes through a cache.
            is_trained = torch.is_grad_enabled() and any(
                each.requires_grad
                for each in (*arguments.tensors.values(), *self._module.parameters())
            )
            with nullcontext() if is_trained else self.cached_steps._taking_over() as cache:
                return None, self._run(arguments, cache)
        except TraceError as error:
            self._faults[key] = str(error), _outline(self._module)
            return str(error), None

    def _run(self, arguments: Arguments, cache: CacheUse | None) -> Any:
        module = self._module
        try:
            self._planner = planner = self._planner or Planner(
                self.shared, self.component, self._name, module, self._pins
            )
            plan, registers, device = planner.find_plan(arguments, cache.request if cache else None)
        except (TraceError, JobError):
            raise
        except Error as error:
            self.shared.undo()
            raise Error(f"{self._name}: {error}\nThe model is plain PyTorch again.") from None
        except Exception as error:  # A guard or an object of the module's may raise anything.
            raise TraceError(f"looking at it has failed: {error!r}") from None
        try:
            with cache.running(list(plan.programs.values())) if cache else nullcontext():
                result = plan.run(module, arguments, planner.snapshot, registers, device)
        except UnevenError:
            planner.snapshot.restore()
            raise TraceError(plan.recipe.reason) from None
        if plan.recipe.writes and device.type != "meta":
            planner.write_state(plan, registers)
        if len(plan.programs) < len(plan.recipe.parts):
            self._report(plan)
        return result

    def _report(self, plan: Plan) -> None:
        for call in plan.recipe.eager_calls[:1]:
            self.shared.report(f"The code of {self._name}.{call.path}", plan.recipe.reason)
        for part in plan.recipe.parts:
            if isinstance(part, EagerPart) and part.reason:
                self.shared.report(f"An op of {self._name}", part.reason)
