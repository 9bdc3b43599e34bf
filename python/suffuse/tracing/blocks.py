"""Traces the equal blocks of a stack once.

The first call of a block is traced between two marks. Another call is only noted, as one op, if it
has the same signature: arguments of the same types, and the same code, settings and types of
weights in all that the block has to itself. What it shares must be the very same objects. The
importer then copies the ops between the marks, which is a hundred times as fast as tracing them.
"""

import json
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from types import FunctionType
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch._subclasses.fake_tensor import is_fake
from torch.utils._python_dispatch import _disable_current_modes

from suffuse.calling.structure import Place
from suffuse.errors import Error
from suffuse.support.digests import digest_values
from suffuse.support.tensors import find_dtype, find_storage, is_dense, name_dtype
from suffuse.tracing.calls import find_autocast, intercepting_modules, singular_events
from suffuse.tracing.fingerprints import list_settings
from suffuse.tracing.numbers import Number
from suffuse.tracing.state import State, is_plain
from suffuse.tracing.trees import Leaf, Tree, join, open_branch, split

# Each change costs a walk over the whole state.
_MOST_CHANGES = 4
_NOT_RUN = "a graph that Suffuse has traced runs only by suffuse.compile"


@torch.library.custom_op(
    "suffuse::enter_block", mutates_args=(), schema="(Tensor[] operands) -> Tensor"
)
def _enter(operands: Sequence[Tensor]) -> Tensor:
    raise Error(_NOT_RUN)


@torch.library.custom_op(
    "suffuse::leave_block", mutates_args=(), schema="(Tensor entered, Tensor[] results) -> Tensor"
)
def _leave(entered: Tensor, results: Sequence[Tensor]) -> Tensor:
    raise Error(_NOT_RUN)


@torch.library.custom_op(
    "suffuse::repeat_block",
    mutates_args=(),
    schema="(Tensor left, Tensor[] operands, str types) -> Tensor[]",
)
def _repeat(left: Tensor, operands: Sequence[Tensor], types: str) -> list[Tensor]:
    raise Error(_NOT_RUN)


def describe_tensors(tensors: Sequence[Tensor]) -> str:
    return json.dumps([(x.shape, x.stride(), name_dtype(x.dtype), str(x.device)) for x in tensors])


def make_tensors(types: str) -> list[Tensor]:
    return [
        torch.empty_strided(shape, strides, dtype=find_dtype(dtype), device=device)
        for shape, strides, dtype, device in json.loads(types)
    ]


_enter.register_fake(lambda _: torch.empty((), device="cpu"))
_leave.register_fake(lambda entered, _: torch.empty_like(entered))
_repeat.register_fake(lambda _, __, types: make_tensors(types))

ENTER_BLOCK = torch.ops.suffuse.enter_block.default
LEAVE_BLOCK = torch.ops.suffuse.leave_block.default
REPEAT_BLOCK = torch.ops.suffuse.repeat_block.default


def _is_static(tensor: Tensor) -> bool:
    return is_dense(tensor) and all(type(extent) is int for extent in tensor.shape)


def _may_overlap(a: Tensor, b: Tensor) -> bool:
    """No for two slices of a dense tensor that lie apart, such as its text and its image."""
    if find_storage(a) != find_storage(b):
        return False
    base = a._base
    if base is None or not base.is_contiguous() or not a.stride() == b.stride() == base.stride():
        return True
    starts = [
        np.unravel_index(int(x.storage_offset() - base.storage_offset()), base.shape)
        for x in (a, b)
    ]
    return all(
        i < j + n and j < i + m for i, j, m, n in zip(*starts, a.shape, b.shape, strict=True)
    )


class _Index:
    """Who has what, in a state."""

    def __init__(self, state: State) -> None:
        self.state = state
        self.children: dict[str, list[str]] = defaultdict(list)
        self.referrers: dict[int, list[str]] = defaultdict(list)
        for path, slot in state.slots.items():
            self.children[slot.parent].append(path)
            self.referrers[id(slot.value)].append(path)
            # Code may look a block up by its `id`.
            for each in slot.key, slot.value:
                if type(each) is int:
                    self.referrers[each].append(path)

    def reaches_itself(self, root: str, prefixes: tuple[str, ...]) -> bool:
        """Whether the block there has a way to what holds it, and so to its own weights by name."""
        slots, seen, pending = self.state.slots, set[str](), [root]
        for path in pending:
            owner = slots[path].parent
            if owner and owner not in seen:
                if owner not in slots or owner == root or owner.startswith(prefixes):
                    return True
                seen.add(owner)
                pending += self.referrers[id(slots[owner].value)]
        return False


class _Call:
    """The signature of a call, and the tensors in which it may differ from another with that."""

    def __init__(self, index: _Index, block: nn.Module, arguments: object) -> None:
        self._index = index
        self.operands: dict[int, tuple[int, Tensor | Number]] = {}
        self.containers: set[int] = set()
        self.tree = split(arguments, ("arguments",), self._take)
        settings = tuple(self._describe_block(block))
        self.signature = self.tree, settings, (*find_autocast().items(),), torch.get_default_dtype()

    def _add_operand(self, value: Any) -> Leaf:
        number, _ = self.operands.setdefault(id(value), (len(self.operands), value))
        if type(value) is Number:
            return Leaf(number, value.__class__)
        if not _is_static(value):
            raise Error("its shape is not known")
        # Code may turn the values of a real tensor into Python's numbers.
        values = None if is_fake(value) or value.is_meta else digest_values(value)
        kind = value.dtype, value.shape, value.stride(), value.device
        return Leaf(number, (kind, values, *list_settings(value)))

    def _take(self, value: Any, _: Place) -> Leaf | None:
        if type(value) is Number or issubclass(type(value), Tensor):
            # The block might also reach it in the state.
            shared = id(value) if id(value) in self._index.referrers else None
            return Leaf(self._add_operand(value), shared)
        if type(value) is not tuple and not is_plain(value):
            self.containers.add(id(value))
        return None

    def _describe_block(self, block: nn.Module) -> Iterator[object]:
        index, state = self._index, self._index.state
        root = state.find_home(block)
        if root not in state.slots:
            raise Error("it is not in the state")
        prefixes, pending = tuple(root + mark for mark in ".[("), [root]
        if index.reaches_itself(root, prefixes):
            raise Error("it might tell itself from the others")
        for path in pending:
            value: Any = state.slots[path].value
            yield path[len(root) :]
            if is_plain(value) or (type(value) is tuple and all(map(is_plain, value))):
                yield repr(value)
                continue
            is_own = all(x == root or x.startswith(prefixes) for x in index.referrers[id(value)])
            home, is_leaf = state.find_home(value), issubclass(type(value), (Tensor, Number))
            if is_own and is_leaf:
                yield self._add_operand(value)
            elif not is_own or not home or id(value) in state.closed or isinstance(value, type):
                yield id(value)
            elif home != path:
                yield home[len(root) :]
            else:
                is_function = type(value) is FunctionType
                yield (value.__code__, id(value.__globals__)) if is_function else type(value)
                yield getattr(value, "__name__", None) if type(value) is type(len) else None
                pending += index.children[path]

    def list_tensors(self) -> list[Tensor]:
        return [x.tensor if type(x) is Number else x for _, x in self.operands.values()]  # type: ignore[misc]

    def list_versions(self) -> list[int]:
        tensors = [x for _, x in self.operands.values() if type(x) is not Number and is_fake(x)]
        return [x._version for x in tensors]


@dataclass(frozen=True)
class _Template:
    mark: Tensor
    # Its leaves count the operands first, and then the new tensors.
    result: Tree
    types: str


class _Blocks:
    def __init__(self, model: nn.Module, state: State) -> None:
        # By their attributes, since export may call a stand-in that shares those.
        self._candidates: dict[int, nn.Module] = {}
        for stack in model.modules():
            if isinstance(stack, nn.ModuleList | nn.Sequential | nn.ModuleDict):
                counts = Counter(map(type, stack._modules.values()))
                for each in stack.children():
                    if counts[type(each)] > 1 and each._modules:
                        self._candidates[id(vars(each))] = each
        self._state, self._changes = state, 0
        self._index: _Index | None = None
        self._templates: dict[Hashable, _Template] = {}

    def _find_index(self) -> _Index | None:
        if self._changes < _MOST_CHANGES and not self._is_unchanged():
            self._changes += 1
            self._state, self._index, self._templates = self._state.refresh(), None, {}
        if self._changes == _MOST_CHANGES:
            return None
        self._index = self._index or _Index(self._state)
        return self._index

    def _is_unchanged(self) -> bool:
        return self._state.is_current() and not self._state.has_drawn()

    def _sign(self, block: nn.Module, arguments: object) -> _Call | None:
        is_transformed = torch._C._functorch.peek_interpreter_stack() is not None
        if torch.is_grad_enabled() or is_transformed or not (index := self._find_index()):
            return None
        try:
            with torch._C.DisableTorchFunction(), _disable_current_modes():
                return _Call(index, block, arguments)
        except Error:
            return None

    def call(self, module: nn.Module, run: Callable[[], Any], args: Any, kwargs: Any) -> Any:
        block = self._candidates.get(id(vars(module)))
        if block is None or not (call := self._sign(block, (args, kwargs))) or not call.operands:
            return run()
        if template := self._templates.get(call.signature):
            made = _repeat(template.mark, call.list_tensors(), template.types)
            values = [*(each for _, each in call.operands.values()), *made]
            return join(template.result, lambda leaf: values[leaf.name])

        entered, state = _enter(call.list_tensors()), self._state
        effects = call.list_versions(), singular_events.get()
        result = run()
        is_pure = self._state is state and self._is_unchanged()
        if is_pure and effects == (call.list_versions(), singular_events.get()):
            after = self._sign(block, (args, kwargs))
            if after and after.tree == call.tree and [*after.operands] == [*call.operands]:
                self._keep(call, entered, result)
        return result

    def _keep(self, call: _Call, entered: Tensor, result: object) -> None:
        """Unless the result shares memory, which a new tensor in its place would not."""
        known = {key: number for key, (number, _) in call.operands.items()}
        made: list[Tensor] = []
        storages = set(map(find_storage, call.list_tensors()))

        def take(value: Any, _: Place) -> Leaf | None:
            if id(value) in known:
                return Leaf(known[id(value)])
            if issubclass(type(value), Tensor):
                is_new = is_fake(value) and _is_static(value) and value.numel()
                if not is_new or find_storage(value) in storages:
                    raise Error("it is no new tensor")
                if any(_may_overlap(value, other) for other in made):
                    raise Error("it overlaps another result")
                made.append(value)
                return Leaf(known.setdefault(id(value), len(known)))
            is_shared = id(value) in call.containers or self._state.find_home(value)
            if is_shared and type(value) is not tuple and open_branch(value) is not None:
                raise Error("it is no new container")
            return None

        try:
            tree = split(result, ("result",), take)
        except Error:
            return
        if made:
            mark = _leave(entered, made)
            self._templates[call.signature] = _Template(mark, tree, describe_tensors(made))


@contextmanager
def repeating_blocks(model: nn.Module, state: State) -> Iterator[None]:
    with intercepting_modules(_Blocks(model, state).call):
        yield
