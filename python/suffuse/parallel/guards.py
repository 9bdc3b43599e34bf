"""Branches and sizes that depend on the values of tensors.

A tape notes each op of a trace. When Python asks for a value that comes from the inputs by cheap
ops, as the length of a prompt comes from its mask, those ops are run on the real inputs. Tracing
goes on with the answer, and the plan serves only calls in which they give that answer again.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch._ops import OpOverload
from torch._subclasses.fake_tensor import is_fake
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_leaves, tree_map_only

from suffuse.distributed.dtensors import is_replicated
from suffuse.errors import Error
from suffuse.importer.parts import EagerPart, Read
from suffuse.parallel.registers import Registers
from suffuse.support.schemas import find_written
from suffuse.support.tensors import as_whole, find_storage, is_dtensor
from suffuse.tracing.calls import autocasting, forbid_repeating

_ITEM = torch.ops.aten._local_scalar_dense.default
_PRODUCTS = ("mm", "addmm", "bmm", "baddbmm", "mv", "addmv", "convolution", "linear", "matmul")
_SYMBOLS = (torch.SymInt, torch.SymFloat, torch.SymBool)


@dataclass(frozen=True)
class Formula:
    """The ops of PyTorch that make a tensor."""

    ops: list[EagerPart]
    register: str

    def evaluate(self, registers: Registers) -> Tensor:
        with torch.no_grad(), autocasting({}):
            for op in self.ops:
                registers.run(op)
        return as_whole(registers[self.register])

    def list_reads(self) -> list[str]:
        """Of the registers that it does not fill itself."""
        reads = [self.register, *(register for op in self.ops for register in op.list_reads())]
        return [register for register in reads if not register.startswith("?")]


@dataclass(frozen=True)
class Guard:
    formula: Formula
    # As `repr` gives it, so that a NaN equals itself.
    answer: str

    def holds(self, registers: Registers) -> bool:
        return repr(self.formula.evaluate(registers).item()) == self.answer


class _Entry(NamedTuple):
    op: OpOverload
    call: Any
    operands: list[Any]
    results: list[Any]


def _can_run_again(entry: _Entry, may_be_heavy: bool) -> bool:
    op, name = entry.op, entry.op._opname
    is_noise = torch.Tag.nondeterministic_seeded in op.tags
    if is_noise or op.namespace not in ("aten", "prims"):
        return False
    is_heavy = name in _PRODUCTS or "attention" in name
    return (may_be_heavy or not is_heavy) and not any(type(x) in _SYMBOLS for x in entry.operands)


class Tape(TorchDispatchMode):
    supports_higher_order_operators = True

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        """`torch.cond` is compiled on its way into the graph."""
        return True

    def __init__(self, registers: Registers, reads_numbers: bool) -> None:
        """Without `reads_numbers` only truth values are guards, and numbers stay symbols."""
        super().__init__()  # type: ignore[no-untyped-call]
        self.guards: dict[str, Guard] = {}
        # Whether `reads_numbers` would have made a difference.
        self.has_skipped_number = False
        # The first that tracing has raised. Code that catches it goes where a real call may not.
        self.fault: Exception | None = None
        self._registers, self._reads_numbers = registers, reads_numbers
        self._is_following = False
        self._entries: list[_Entry] = []
        # By `id`: the registers of what the call is given, and the entries that make the rest.
        self._inputs: dict[int, str] = {}
        self._paths: dict[int, str] = {}
        self._held: dict[int, str] = {}
        self._makers: dict[int, int] = {}
        self._writers: dict[int, list[int]] = defaultdict(list)

    def name(self, inputs: Mapping[str, Tensor], held: Mapping[str, Any]) -> None:
        """Both by register. `held` are the module's."""
        self._inputs = {id(tensor): register for register, tensor in inputs.items()}
        self._paths = {id(value): path for path, value in reversed([*held.items()])}
        self._held = self._paths | self._inputs

    def __torch_dispatch__(self, op: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        if op is _ITEM and not self._is_following:
            if self._reads_numbers or args[0].dtype == torch.bool:
                if (answer := self.try_to_read(args[0])) is not None:
                    return answer
            elif self.write_formula(args[0]):
                self.has_skipped_number = True
        result = op(*args, **(kwargs or {}))
        if isinstance(op, OpOverload) and op.namespace != "prim":
            self._note(
                _Entry(op, (args, kwargs or {}), tree_leaves((args, kwargs)), tree_leaves(result))
            )
        return result

    def _note(self, entry: _Entry) -> None:
        index, known = len(self._entries), set(map(id, entry.operands))
        self._entries.append(entry)
        for result in (each for each in entry.results if isinstance(each, Tensor)):
            if any(type(extent) is not int for extent in result.shape):
                raise self.fail("a size depends on values that are not known until it runs")
            if id(result) not in known:
                self._makers[id(result)] = index
        if entry.op._schema.is_mutable:
            for written in tree_leaves([*find_written(entry.op, *entry.call)]):
                if isinstance(written, Tensor):
                    self._writers[find_storage(written)].append(index)

    def fail(self, cause: str) -> Exception:
        self.fault = self.fault or Error(cause)
        return Error(cause)

    def _walk(self, root: Tensor) -> Iterator[Tensor | int]:
        """The tensors that `root` comes from, and the indices of their entries."""
        pending, seen = [root], set[int]()
        while pending:
            yield (tensor := pending.pop())
            maker = [self._makers[id(tensor)]] if id(tensor) in self._makers else []
            for index in {*maker, *self._writers.get(find_storage(tensor), ())} - seen:
                seen.add(index)
                yield index
                pending += [x for x in self._entries[index].operands if isinstance(x, Tensor)]

    def find_register(self, tensor: Tensor) -> str | None:
        """Of one that the module had before the call."""
        return self._paths.get(id(tensor))

    def depends_on_inputs(self, tensor: Tensor) -> bool:
        with torch._C.DisableTorchFunction():
            return any(id(x) in self._inputs for x in self._walk(tensor) if type(x) is not int)

    def write_formula(self, root: Tensor, may_be_heavy: bool = False) -> Formula | None:
        indices = []
        for each in self._walk(root):
            if not isinstance(each, Tensor):
                indices.append(each)
                if not _can_run_again(self._entries[each], may_be_heavy):
                    return None
            elif id(each) in self._held:
                # Running a write to it would change the real one.
                real = self._registers[self._held[id(each)]]
                is_unknown = real.is_meta and not may_be_heavy
                # Processes try different guards, as their caches differ, and so cannot gather.
                is_unknown |= is_dtensor(real) and not is_replicated(real)
                if is_unknown or find_storage(each) in self._writers:
                    return None
            elif id(each) not in self._makers and is_fake(each):
                return None

        names: dict[int, str] = {}

        def read(tensor: Tensor) -> Any:
            name = names.get(id(tensor), self._held.get(id(tensor)))
            return tensor if name is None else Read(name)

        ops = []
        for number, entry in enumerate(map(self._entries.__getitem__, sorted(indices))):
            results = [f"?{number}.{i}" for i in range(len(entry.results))]
            # A literal is new in each call, and may be written to.
            is_literal = entry.op is torch.ops.aten.lift_fresh.default
            op = torch.ops.aten.clone.default if is_literal else entry.op
            ops.append(EagerPart(op, tree_map_only(Tensor, read, entry.call), results))
            names |= zip(map(id, entry.results), results, strict=True)
        return Formula(ops, last.register) if isinstance(last := read(root), Read) else None

    def try_to_read(self, tensor: Tensor) -> Any:
        """The value of a tensor of one element, which becomes a guard. None if it is not known."""
        with torch._C.DisableTorchFunction(), _disable_current_modes():
            if not (formula := self.write_formula(tensor)):
                return None
            answer = formula.evaluate(self._registers).item()
            if formula.list_reads():
                # Printing would leave out some of a literal's values.
                calls = tree_map_only(Tensor, Tensor.tolist, [op.call for op in formula.ops])
                key = repr(([op.target for op in formula.ops], calls, formula.register))
                self.guards[key] = Guard(formula, repr(answer))
                forbid_repeating()
        return answer

    def read(self, tensor: Tensor) -> Any:
        if (answer := self.try_to_read(tensor)) is None:
            raise self.fail("it needs the value of a number that changes from call to call")
        return answer

    def follow(self, tensor: Tensor) -> Any:
        self._is_following = True
        try:
            return tensor.item()
        finally:
            self._is_following = False
