"""Submodules that run in PyTorch, between the programs of the module around them.

Tracing needs the types of such a call's results. They are found by trying it on random data, and
each real call is held to them.
"""

import re
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn

from suffuse.calling.structure import Place
from suffuse.errors import Error
from suffuse.parallel.arguments import Arguments
from suffuse.tracing.blocks import describe_tensors
from suffuse.tracing.calls import autocasting, find_autocast, forbid_repeating, without_saving_hooks
from suffuse.tracing.eager_calls import call_eagerly
from suffuse.tracing.numbers import Number
from suffuse.tracing.state import State
from suffuse.tracing.trees import Branch, Leaf, Tree, join, split
from suffuse.weights.witness import Witness

# While this is set, no call compiles anything.
compiles_nothing: ContextVar[bool] = ContextVar("compiles_nothing", default=False)


@contextmanager
def compiling_nothing() -> Iterator[None]:
    token = compiles_nothing.set(True)
    try:
        yield
    finally:
        compiles_nothing.reset(token)


class UnevenError(Exception):
    """A call in PyTorch has not done what the programs around it were compiled for."""


def _split_result(result: object) -> tuple[Tree, list[Tensor]]:
    tensors: list[Tensor] = []

    def take(value: Any, _: Place) -> Leaf | None:
        if not isinstance(value, Tensor):
            return None
        tensors.append(value)
        return Leaf(len(tensors) - 1, (value.dtype, value.shape))

    return split(result, ("result",), take), tensors


@dataclass(frozen=True)
class EagerCall:
    path: str
    arguments: Branch
    # For each leaf of those: a tensor's position among the operands, a generator's register in
    # a tuple, or a number in a list.
    leaves: list[Any]
    autocast: dict[str, torch.dtype]
    has_gradients: bool
    result: Tree | None = None

    def run(
        self, module: nn.Module, operands: list[Tensor], get: Callable[[Any], Any]
    ) -> tuple[Tree, list[Tensor]]:
        """Raises `UnevenError` if it changes its arguments."""
        # They may be the caller's, or be needed again.
        copies = {id(each): each.clone() for each in operands}
        operands = [copies[id(each)] for each in operands]
        leaves = [
            operands[x] if type(x) is int else get(*x) if type(x) is tuple else x[0]
            for x in self.leaves
        ]
        before = Arguments.of_tree(self.arguments, leaves, [])
        versions = [each._version for each in operands if not each.is_inference()]
        with torch.set_grad_enabled(self.has_gradients), autocasting(self.autocast):
            result = module.get_submodule(self.path)(*before.args, **before.kwargs)
        try:
            is_kept = Arguments(before.args, before.kwargs, []).is_same(before)
            if is_kept and versions == [x._version for x in operands if not x.is_inference()]:
                return _split_result(result)
        except Error:
            pass
        raise UnevenError


def _make_random(kind: Any) -> Tensor:
    dtype, shape, device = kind
    make = torch.randn if dtype.is_floating_point or dtype.is_complex else torch.zeros
    return make(shape, dtype=dtype, device=device)


class EagerModules:
    """What the attempts to capture one call have learnt."""

    def __init__(self, module: nn.Module) -> None:
        self._module = module
        # By their attributes, since export may call a stand-in that shares those.
        self._paths = {id(vars(each)): path for path, each in module.named_modules()}
        # The blocks of a stack fail alike, so one stands for all.
        self._kinds: set[Hashable] = set()
        self._results: dict[Hashable, tuple[Tree, str]] = {}
        self.restart(None, lambda _: None)

    def restart(self, state: State | None, locate: Callable[[object], Any]) -> None:
        """For another trace. `locate` gives the register of a generator."""
        self.calls: list[EagerCall] = []
        self._state, self._locate = state, locate
        self._stack: list[str] = []
        # The last that has come out of a submodule, and the innermost that it has come out of.
        self.fault: Exception | None = None
        self.blamed = ""
        # A call that has to be probed, and the path of its caller.
        self._unknown: tuple[Hashable, EagerCall, list[Any], str] | None = None

    def _find_kind(self, path: str) -> tuple[str, Any]:
        return re.sub(r"\d+", "*", path), type(self._module.get_submodule(path))

    def add(self, path: str) -> bool:
        """Whether that is worth another attempt."""
        if not path or path not in self._paths.values() or self._find_kind(path) in self._kinds:
            return False
        self._kinds.add(self._find_kind(path))
        return True

    def intercept(self, module: nn.Module, run: Callable[[], Any], args: Any, kwargs: Any) -> Any:
        if not (path := self._paths.get(id(vars(module)))):
            return run()
        is_eager = self._kinds and self._find_kind(path) in self._kinds
        self._stack.append(path)
        try:
            return self._trace_call(path, Arguments(args, kwargs, [])) if is_eager else run()
        except Exception as error:
            if self.fault is not error:
                # What keeps a call from running alone is its caller's to deal with.
                self.fault, self.blamed = error, self._find_caller() if is_eager else path
            raise
        finally:
            self._stack.pop()

    def _find_caller(self) -> str:
        return self._stack[-2] if len(self._stack) > 1 else ""

    def _trace_call(self, path: str, arguments: Arguments) -> Any:
        if self._state is None or self._state.is_written():
            raise Error(
                "the module has changed itself before this call, and PyTorch would miss that"
            )
        operands, positions = list(arguments.tensors.values()), list(arguments.tensors)
        leaves = [
            positions.index(i) if i in arguments.tensors
            else [x.fix() if type(x) is Number else x] if i in arguments.numbers
            else (self._locate(x),)
            for i, x in enumerate(arguments.leaves)
        ]  # fmt: skip
        call = EagerCall(path, arguments.tree, leaves, find_autocast(), torch.is_grad_enabled())
        weights = [x.shape for x in self._module.get_submodule(path).parameters()]
        key = self._find_kind(path), repr((call.arguments, leaves, call.autocast, weights))
        if key not in self._results:
            kinds = [(x.dtype, x.shape, x.device) for x in operands]
            self._unknown = key, call, kinds, self._find_caller()
            raise Error("its results are not known yet")
        result, types = self._results[key]
        # Its results may require gradients though its operands do not.
        anchor = torch.empty(0, requires_grad=call.has_gradients)
        made = call_eagerly(anchor, operands, len(self.calls), types)
        self.calls.append(replace(call, result=result))
        forbid_repeating()
        return join(result, lambda leaf: made[leaf.name])

    def needs_probe(self) -> bool:
        return self._unknown is not None

    def probe(self, state: State, witness: Witness, get: Callable[[Any], Any]) -> bool:
        """Whether that is worth another attempt. It leaves no trace, even in a generator."""
        assert self._unknown
        key, call, kinds, caller = self._unknown
        gpus = {device.index for *_, device in kinds if device.type == "cuda"}

        def try_once() -> tuple[Tree, list[Tensor]]:
            operands = list(map(_make_random, kinds))
            return call.run(self._module, operands, lambda at: torch.Generator(get(at).device))

        try:
            with (
                compiling_nothing(),
                torch.random.fork_rng(gpus),
                torch.inference_mode(False),
                without_saving_hooks(),
            ):
                (result, tensors), (other, _) = try_once(), try_once()
                if state.is_written() or witness.has_other_values():
                    return False
        except UnevenError:
            return self.add(caller)
        except Exception:  # The module may raise anything, and will again in PyTorch.
            return False
        finally:
            state.restore()
            witness.restore()
        if result != other:
            return self.add(caller)
        self._results[key] = result, describe_tensors([x.contiguous() for x in tensors])
        return True
