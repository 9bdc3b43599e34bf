"""Follows the stage that a program is in, and marks the values that enter it.

Only what comes from inputs or noise is marked. The compiler makes the rest, such as weights and
tables of rotations, wherever it is used. Ops outside all submodules, which include those of a
sampler around the model, follow their operands unless they read a weight.
"""

from collections.abc import Sequence
from typing import Any

from torch.fx import Node
from torch.utils._pytree import tree_leaves, tree_map_only

from suffuse.importer.ir.compound import Argument, Result
from suffuse.importer.ir.pair import Pair
from suffuse.importer.ir.printer import reachable
from suffuse.importer.ir.value import Value, emit
from suffuse.importer.variables import VARIABLE_OPS
from suffuse.support.syntax import strings
from suffuse.tracing.emitting import EMIT

# In place of a value's stage: it needs none, or it is in none yet.
ANYWHERE, OUTSIDE = -2, -1


def _is_within(path: str, outer: str) -> bool:
    return f"{path}.".startswith(f"{outer}.")


def _reads_weight(operands: Any) -> bool:
    values = [leaf for leaf in tree_leaves(operands) if isinstance(leaf, Value)]
    return any(value.op == "graph.weight" for value in values)


def _get_calls(node: Node) -> dict[str, Any]:
    """The path and the class of each submodule that `node` is in, by a key for that call."""
    return node.meta.get("nn_module_stack") or {}


class StageTracker:
    def __init__(self, cuts: Sequence[str]) -> None:
        self._cuts = cuts
        self._stage = 0
        self._first = ""
        # For each stage, the submodule that begins it: the cut, or the first item of a list.
        self._openers: dict[int, str] = {}
        self._calls: dict[str, Any] = {}
        self._stages: dict[Value, int] = {}
        self._names: dict[Value, str] = {}
        self._entered: dict[tuple[Value, int], Value] = {}

    def find_faults(self) -> list[str]:
        """Once the whole graph has been walked."""
        faults = [
            f"the cut {cut!r} begins no stage: it computes nothing, like nn.Identity, or it is "
            "not called, or its result is not used; cut at the next submodule that does work"
            for stage, cut in enumerate(self._cuts, 1)
            if stage not in self._openers
        ]
        order = [self._cuts[stage - 1] for stage in self._openers]
        if not faults and order != list(self._cuts):
            faults.append(f"list the cuts in the order that they run: {order}")
        if not faults and self._cuts and 0 not in self._stages.values():
            faults.append(f"the cut {self._cuts[0]!r} leaves nothing for stage 0 to compute")
        return faults

    def name(self, node: Node, results: Sequence[Value]) -> None:
        """The report calls a value after the last op that gave it, and that op's submodule."""
        path = next((path for path, _ in reversed(_get_calls(node).values())), "")
        self._names |= dict.fromkeys(results, f"{path}:{node.name}" if path else node.name)

    def enter(self, node: Node, operands: Any) -> Any:
        """The operands of `node`, as values of its stage."""
        if not self._cuts:
            return operands
        calls = _get_calls(node)
        for key, (path, _) in calls.items():
            if path and key not in self._calls:
                self._begin_call(path)
        self._calls = calls
        if node.target is EMIT:
            self.leave_body()
            return operands
        if node.target in VARIABLE_OPS:
            return operands
        if not any(path for path, _ in calls.values()) and not _reads_weight(operands):
            return operands
        operands = tree_map_only(Value, self._mark, operands)
        return tree_map_only(Pair, lambda x: Pair(self._mark(x.real), self._mark(x.imag)), operands)

    def leave_body(self) -> None:
        """What was marked on the other side of its edge is out of reach."""
        self._entered.clear()

    def _begin_call(self, path: str) -> None:
        # The model may be called again. If it is no submodule, only its first one shows that.
        self._first = self._first or path
        is_again = path == self._first and self._stage == len(self._cuts)
        if is_again or all(_is_within(cut, path) for cut in self._cuts):
            self._stage = 0
        for stage, cut in enumerate(self._cuts, 1):
            if _is_within(path, cut) and self._openers.setdefault(stage, path) == path:
                self._stage = stage

    def _find_stage(self, root: Value) -> int:
        for value in reachable([root], lambda value: value not in self._stages):
            if isinstance(value, Argument) and value.rank == 0:
                stage = ANYWHERE  # That of a formula, or an example's number.
            elif isinstance(value, Result) or value.op in ("", "sampler.noise", "sampler.read"):
                stage = OUTSIDE if value.size else ANYWHERE
            else:
                stage = max((self._stages[each] for each in value.operands), default=ANYWHERE)
            self._stages[value] = stage
        return self._stages[root]

    def _mark(self, value: Value) -> Value:
        if self._find_stage(value) in (ANYWHERE, self._stage):
            return value
        if (value, self._stage) not in self._entered:
            names = strings([self._names.get(value, "a value")])
            entered = emit(
                "dist.stage", [value], value.shape, value.dtype, stage=self._stage, names=names
            )
            self._stages[entered] = self._stage
            self._entered[value, self._stage] = entered
        return self._entered[value, self._stage]
