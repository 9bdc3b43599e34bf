"""Walks a functional FX graph and lowers each op: by the table, or else by decomposing it.

A refused op is noted and leaves a stand-in for its result, so that one walk finds every refusal.
"""

import operator
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import torch
from torch._ops import OpOverload
from torch.fx import GraphModule, Node
from torch.fx.node import map_arg
from torch.utils._pytree import tree_flatten, tree_leaves, tree_map, tree_map_only

import suffuse.importer.ops  # noqa: F401  It fills the table.
from suffuse.errors import TraceError
from suffuse.importer.assertions import ASSERTIONS, lower_assertion
from suffuse.importer.constraints import lower_constraint
from suffuse.importer.decompose import find_decomposition, trace
from suffuse.importer.derivatives import attach_derivative, borrows_derivative, list_floats
from suffuse.importer.detaching import DETACH, detach
from suffuse.importer.eager import can_run_eagerly, run_eagerly
from suffuse.importer.identities import tell_apart
from suffuse.importer.ir import checks
from suffuse.importer.ir.compound import Body, Opening, emit_compound
from suffuse.importer.ir.pair import Pair
from suffuse.importer.ir.printer import reachable
from suffuse.importer.ir.value import (
    ELEMENT_TYPES,
    FLOAT8S,
    Effect,
    UnsupportedError,
    Value,
    cast,
    full,
    literal,
    where,
)
from suffuse.importer.ir.views import reshape
from suffuse.importer.items import SYMBOLIC_TYPES, Item, compute_item
from suffuse.importer.origin import Origin, find_origin
from suffuse.importer.stages import StageTracker
from suffuse.importer.table import COMPLEX_TABLE, TABLE, Entry, Expected
from suffuse.importer.variables import VARIABLE_OPS, StateTable
from suffuse.placement.constraining import CONSTRAIN
from suffuse.tracing.eager_calls import CALL_EAGERLY
from suffuse.tracing.emitting import EMIT, OPENINGS, find_formulas, find_kind, list_openings
from suffuse.tracing.variables import DECLARE, WRITE

# Arguments that say how a result is stored, and not what it is.
STORAGE_ARGUMENTS = {"layout", "device", "pin_memory", "memory_format", "non_blocking"}
# Stands in for a refused result that has no type in the IR.
UNTYPED = object()


def find_fault(example: object, may_be_weight: bool = False) -> str | None:
    """Why the IR cannot hold something like `example`, if it cannot."""
    if type(example) in SYMBOLIC_TYPES:
        return "turns data into a Python number"
    if not isinstance(example, torch.Tensor):
        return None
    if example.layout != torch.strided or example.is_nested:
        return "is not a dense tensor"
    if not all(isinstance(extent, int) for extent in example.shape):
        return "has a shape that is not known until it runs"
    is_float8 = example.dtype in FLOAT8S
    if example.dtype.to_real() not in ELEMENT_TYPES or (is_float8 and not may_be_weight):
        return f"has elements of {example.dtype}"
    return None


def stand_in(example: object) -> object:
    if not isinstance(example, torch.Tensor) or find_fault(example):
        return UNTYPED
    value = Value(tuple(example.shape), example.dtype.to_real())
    return Pair(value, value) if example.is_complex() else value


def bind(op: OpOverload, args: Sequence[Any], kwargs: dict[str, Any]) -> tuple[list[Any], Any]:
    """The positional and the keyword arguments of a lowering."""
    positional, keywords = [], {}
    for i, formal in enumerate(op._schema.arguments):
        actual = args[i] if i < len(args) else kwargs.get(formal.name, formal.default_value)
        if formal.name == "generator":
            if actual is not None:
                raise UnsupportedError("noise comes from the call's seed, not from a generator")
        elif formal.name not in STORAGE_ARGUMENTS:
            if formal.kwarg_only:
                keywords[formal.name] = actual
            else:
                positional.append(actual)
    return positional, keywords


def _may_draw(node: Node) -> bool:
    return torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ())


def _is_dropout(node: Node) -> bool:
    return "dropout" in _name(node) or "attention" in _name(node)


def _live_nodes(module: GraphModule, keeps_draws: bool) -> list[Node]:
    live: set[Node] = set()
    for node in reversed(module.graph.nodes):
        is_root = node.op == "output" or node.target in (*ASSERTIONS, CALL_EAGERLY, DECLARE, WRITE)
        if node in live or is_root or (keeps_draws and _may_draw(node)):
            live.update([node, *node.all_input_nodes])
    return [node for node in module.graph.nodes if node in live]


def _parts(result: object) -> list[Value]:
    leaves = tree_leaves(tree_map_only(Item, lambda item: item.value, result))
    pairs = [leaf for leaf in leaves if isinstance(leaf, Pair)]
    values = [leaf for leaf in leaves if isinstance(leaf, Value)]
    return values + [part for pair in pairs for part in (pair.real, pair.imag)]


def _has_float8(values: object) -> bool:
    return any(isinstance(x, Value) and x.dtype in FLOAT8S for x in tree_leaves(values))


def _is_noise(result: object) -> bool:
    """Whether the op that has just given `result` draws any. Earlier ones have their locations."""
    made = reachable(_parts(result), lambda value: value.location is None)
    return any(value.op == "sampler.noise" for value in made)


def _conform(result: Any, example: Any) -> Any:
    """Casts a result to the type that PyTorch gives, and holds it to PyTorch's shape."""
    if isinstance(example, list | tuple):
        return [_conform(*each) for each in zip(result, example, strict=True)]
    if not isinstance(example, torch.Tensor):
        return result
    if example.numel() == 0:
        return stand_in(example)
    if result.shape != tuple(example.shape) or isinstance(result, Pair) != example.is_complex():
        raise UnsupportedError(
            f"it would give {result.dtype} {list(result.shape)} where PyTorch gives "
            f"{example.dtype} {list(example.shape)}"
        )
    dtype = example.dtype.to_real()
    if isinstance(result, Pair):
        return Pair(cast(result.real, dtype), cast(result.imag, dtype))
    return cast(result, dtype)


def _lower_by_parts(
    entry: Entry, op: OpOverload, out: Expected, args: list[Any], kwargs: Any
) -> Any:
    def real(x: Any) -> Any:
        return x.real if isinstance(x, Pair) else x

    def imag(x: Any) -> Any:
        if isinstance(x, Value):
            return full(x.shape, 0, x.dtype)
        return x.imag if isinstance(x, Pair) else x

    def lower(part: Callable[[Any], Any]) -> Any:
        taken = [
            actual if formal.name in ("index", "indices") else tree_map(part, actual)
            for formal, actual in zip(op._schema.arguments, args, strict=False)
        ]
        positional, keywords = bind(op, taken, kwargs)
        return entry.lower(Expected(out.shape, out.dtype.to_real()), *positional, **keywords)

    return tree_map(Pair, lower(real), lower(imag)) if out.dtype.is_complex else lower(real)


class Translator:
    def __init__(
        self,
        mesh: Mapping[str, int],
        stages: StageTracker,
        states: StateTable,
        caller: Origin,
        is_partial: bool,
        has_gradients: bool,
    ) -> None:
        self._is_partial = is_partial
        self._has_gradients, self._has_inner_gradients = has_gradients, False
        # Whether the op at hand may get a derivative of its own, which none in a formula does.
        self._borrows = False
        self._formulas: set[Node] = set()
        # Of branches and bodies, in which no op can be left to PyTorch.
        self._depth = 0
        self._mesh = mesh
        self._stages, self._states = stages, states
        self._caller = caller
        # Each message once, in the order of the program, with the path of its module.
        self.refusals: dict[str, str] = {}
        self.effects: list[Effect] = []
        self._traces: dict[str, GraphModule] = {}
        self._decomposing: list[object] = []

    def translate(self, module: GraphModule, inputs: Sequence[Any]) -> Any:
        """The outputs of a graph of the user's, in which refusals are noted and not raised."""
        emitted = module.graph.find_nodes(op="call_function", target=EMIT)
        self._has_inner_gradients = any(find_kind(node) == "grad.vjp" for node in emitted)
        self._formulas = set(find_formulas(emitted))
        # A gradient that is taken in one program cannot pass through another.
        self._depth += self._has_inner_gradients
        with checks.collecting(self.effects):
            return self._walk(module, inputs, self._lower_or_note)

    def _walk(self, module: GraphModule, inputs: Sequence[Any], lower: Callable[..., Any]) -> Any:
        values = dict(zip(module.graph.find_nodes(op="placeholder"), inputs, strict=True))
        *nodes, output = _live_nodes(module, self._is_partial)
        for node in nodes:
            if node.op == "get_attr":
                held = operator.attrgetter(str(node.target))(module)
                is_tensor = isinstance(held, torch.Tensor)
                values[node] = literal(held.tolist(), held.dtype) if is_tensor else held
            elif node.op != "placeholder":
                call: Any = map_arg((node.args, node.kwargs), values.__getitem__)
                args, kwargs = call
                if node.target is operator.getitem:
                    values[node] = UNTYPED if args[0] is UNTYPED else args[0][args[1]]
                else:
                    # FX has its own immutable lists, which are not flattened like plain ones.
                    plain = [list(each) if isinstance(each, list) else each for each in args]
                    values[node] = lower(node, plain, dict(kwargs))
        return map_arg(output.args[0], values.__getitem__)

    def _lower_or_note(self, node: Node, args: list[Any], kwargs: dict[str, Any]) -> Any:
        origin = find_origin(node, self._caller)
        try:
            if not any(leaf is UNTYPED for leaf in tree_leaves((args, kwargs))):
                known = len(self.effects)
                self._borrows = self._has_gradients and node not in self._formulas
                lower = self._lower_or_leave if self._is_partial else self._lower
                result = lower(node, *self._stages.enter(node, (args, kwargs)))
                if self._has_inner_gradients and self._borrows:
                    result = tell_apart(node, result, (args, kwargs))
                self._stages.name(node, _parts(result))
                _locate([*_parts(result), *self.effects[known:]], origin)
                return result
            # What led here is reported already, so speak only of an op that could never work.
            is_known = str(node.target) in TABLE or node.target in (CONSTRAIN, *ASSERTIONS)
            if isinstance(node.target, OpOverload) and not is_known:
                self._require_decomposition(node.target)
        except UnsupportedError as error:
            self.refusals[f"{origin}: {_name(node)}: {error}"] = origin.module
        except Exception as error:  # A fault of ours, but the user still needs to know where.
            raise TraceError(f"{origin}: {_name(node)}: the importer failed: {error!r}") from error
        return tree_map(stand_in, node.meta.get("val"))

    def _lower_or_leave(self, node: Node, args: list[Any], kwargs: dict[str, Any]) -> Any:
        known, reason = len(self.effects), ""
        if node.target is CALL_EAGERLY and self._has_inner_gradients:
            raise UnsupportedError("a gradient that the module takes cannot pass through it")
        if node.target is CALL_EAGERLY and self._depth:
            raise UnsupportedError("it cannot leave a branch or a loop")
        try:
            if node.target is not CALL_EAGERLY:
                result = self._lower(node, args, kwargs)
                if node.target is EMIT:
                    self._depth += (find_kind(node) in OPENINGS) - len(list_openings(node))
                if _may_draw(node) and not _is_dropout(node) and _is_noise(result):
                    raise UnsupportedError("its noise must be that of PyTorch's generator")
                return result
        except UnsupportedError as error:
            faults = map(find_fault, tree_leaves(node.meta.get("val")))
            is_ours = getattr(node.target, "namespace", "") == "suffuse"
            is_kept = self._depth or is_ours or _has_float8(args)
            if is_kept or not can_run_eagerly(node) or any(faults):
                raise
            reason = f"{find_origin(node, self._caller)}: {_name(node)}: {error}"
        op, result = run_eagerly(node, args, kwargs, reason)
        self.effects[known:] = [op]
        return result

    def _lower_step(self, node: Node, args: list[Any], kwargs: dict[str, Any]) -> Any:
        try:
            return self._lower(node, args, kwargs)
        except UnsupportedError as error:
            # PyTorch's primitives mean nothing to a user.
            if _name(node).startswith("prims."):
                raise
            raise UnsupportedError(f"it needs {_name(node)}: {error}") from error

    def _lower(self, node: Node, args: list[Any], kwargs: dict[str, Any]) -> Any:
        op, example = node.target, node.meta.get("val")
        if op in ASSERTIONS:
            return lower_assertion(*args)
        if op in VARIABLE_OPS:
            return self._states.lower(op, args, self.effects)
        if dtype := SYMBOLIC_TYPES.get(type(example)):
            # A Python number carries no gradient.
            is_tracked = self._has_gradients and list_floats(args[:1])
            return compute_item(op, [detach(args[0])] if is_tracked else args, dtype)
        is_of_weights = _has_float8(args)
        for fault in filter(None, (find_fault(x, is_of_weights) for x in tree_leaves(example))):
            raise UnsupportedError(f"its result {fault}")
        if op is torch.ops.higher_order.cond:
            return self._lower_cond(node, *args)
        tensors = [leaf for leaf in tree_leaves(example) if isinstance(leaf, torch.Tensor)]
        if not isinstance(op, OpOverload) or not tensors:
            raise UnsupportedError("it is not supported")
        if all(tensor.numel() == 0 for tensor in tensors):
            return tree_map(stand_in, example)
        if op is CONSTRAIN:
            return lower_constraint(args[0], args[1], self._mesh)
        if op is DETACH:
            return detach(args[0]) if self._borrows else args[0]
        if self._borrows and borrows_derivative(op):
            return self._lower_with_derivative(op, example, args, kwargs)
        return self._lower_op(op, example, args, kwargs)

    def _lower_with_derivative(
        self, op: OpOverload, example: Any, args: list[Any], kwargs: dict[str, Any]
    ) -> Any:
        self._borrows = False
        try:
            result = self._lower_op(op, example, args, kwargs)
            with suppress(UnsupportedError), checks.unless(True):
                return attach_derivative(op, args, kwargs, result, self._walk_trace)
        finally:
            self._borrows = True
        # PyTorch's formula needs an op that the IR lacks, so the steps are differentiated.
        return self._lower_op(op, example, args, kwargs)

    def _lower_op(
        self, op: OpOverload, example: Any, args: list[Any], kwargs: dict[str, Any]
    ) -> Any:
        tensors = [leaf for leaf in tree_leaves(example) if isinstance(leaf, torch.Tensor)]
        out = Expected(tuple(tensors[0].shape), tensors[0].dtype)
        is_complex = out.dtype.is_complex or any(
            isinstance(leaf, Pair | complex) for leaf in tree_leaves((args, kwargs))
        )
        entry = (COMPLEX_TABLE if is_complex else TABLE).get(str(op))
        if any(isinstance(leaf, Item) for leaf in tree_leaves((args, kwargs))):
            if not entry or not entry.takes_items:
                raise UnsupportedError("it cannot take a Python number that comes from data")
            args, kwargs = tree_map_only(Item, lambda item: item.value, (args, kwargs))
        if entry:
            args, kwargs = bind(op, args, kwargs)
            return _conform(entry.lower(out, *args, **kwargs), example)
        if entry := TABLE.get(str(op)):
            if entry.by_parts:
                return _conform(_lower_by_parts(entry, op, out, args, kwargs), example)
            if not op._can_decompose():
                raise UnsupportedError("it is not supported on complex numbers")
        return _conform(self._decompose(op, args, kwargs), example)

    def _lower_cond(self, node: Node, flag: Any, yes: Any, no: Any, operands: Any) -> Any:
        flag = flag.value if isinstance(flag, Item) else flag
        if not isinstance(flag, Value):
            return self._walk(yes if flag else no, operands, self._lower_or_note)
        predicate, known = cast(reshape(flag, ()), torch.bool), len(self.effects)

        def translate(side: GraphModule) -> Body:
            self._depth += 1
            opening, results = (
                Opening((), torch.int32),
                self._walk(side, operands, self._lower_or_note),
            )
            self._stages.leave_body()
            self._depth -= 1
            if not all(isinstance(result, Value) for result in results):
                raise UnsupportedError("its branches must give real tensors")
            return Body([opening], results)

        sides = translate(yes), translate(no)
        # A formula is computed for one number on the host, where there is nothing to spare.
        if node in self._formulas:
            return [
                where(predicate, *pair) for pair in zip(*(x.yields for x in sides), strict=True)
            ]
        bodies = [Body(side.arguments, [x for x in side.yields if x.size]) for side in sides]
        results = emit_compound("graph.if", [predicate], bodies[0].yields, *bodies)
        if len(self.effects) > known:
            self.effects.append(Effect((), torch.bool, operands=tuple(results)))
        joined = iter(results)
        return [next(joined) if x.size else x for x in sides[0].yields]

    def _require_decomposition(self, op: OpOverload) -> Callable[..., Any]:
        decomposition = find_decomposition(op)
        if not decomposition or op in self._decomposing:
            raise UnsupportedError("it is not supported")
        return decomposition

    def _decompose(self, op: OpOverload, args: list[Any], kwargs: dict[str, Any]) -> Any:
        decomposition = self._require_decomposition(op)
        self._decomposing.append(op)
        # An op that is given no integers makes its own indices, which are in range.
        tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, Value | Pair)]
        is_given_floats = all(x.dtype.to_real().is_floating_point for x in tensors)
        try:
            with checks.unless(is_given_floats):
                return self._walk_trace(op, decomposition, args, kwargs)
        finally:
            self._decomposing.pop()

    def _walk_trace(
        self, op: OpOverload, function: Callable[..., Any], args: list[Any], kwargs: dict[str, Any]
    ) -> Any:
        """Lowers what `function` does, which with the form of its arguments `op` determines."""
        leaves, tree = tree_flatten((args, kwargs))
        tensors = [leaf for leaf in leaves if isinstance(leaf, Value | Pair)]
        leaves = [Expected(x.shape, x.dtype) if isinstance(x, Value | Pair) else x for x in leaves]
        key = repr((op, leaves, tree))
        if key not in self._traces:
            self._traces[key] = trace(function, leaves, tree)
        return self._walk(self._traces[key], tensors, self._lower_step)


def _name(node: Node) -> str:
    if isinstance(node.target, OpOverload):
        return str(node.target).removesuffix(".default")
    return str(getattr(node.target, "__name__", node.target))


def _locate(made: Sequence[Value], origin: Origin) -> None:
    location = origin.location
    for value in reachable(made, lambda value: value.location is None):
        value.location = location
