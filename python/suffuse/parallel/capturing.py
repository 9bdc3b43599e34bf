"""From a call to its recipe. What fails to trace is tried again, with less asked of it."""

import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import nn
from torch.export import ExportedProgram

from suffuse import importer
from suffuse.calling import structure
from suffuse.calling.convention import Convention
from suffuse.calling.structure import Node, Slot
from suffuse.distributed.dtensors import find_split
from suffuse.errors import Error, TraceError
from suffuse.importer.ir.value import SMALL_INTEGERS
from suffuse.importer.origin import Origin
from suffuse.importer.parts import ProgramPart, Read, import_in_parts
from suffuse.parallel.arguments import Arguments
from suffuse.parallel.eager_calls import EagerModules
from suffuse.parallel.recipes import Recipe
from suffuse.parallel.registers import NUMBERS
from suffuse.parallel.settings import NO_PINS, Pins, Settings
from suffuse.parallel.snapshots import Snapshot
from suffuse.parallel.step_caches import CacheRequest
from suffuse.parallel.tracing import Attempt
from suffuse.placement.constraining import CONSTRAIN
from suffuse.placement.layouts import find_layouts, find_out_layouts, find_weight_layouts
from suffuse.placement.splits import pin_inputs, pin_results
from suffuse.placement.stages import checking_boundaries
from suffuse.support.meta import can_be_weight
from suffuse.support.tensors import TensorType
from suffuse.tracing.autograd import Tracked
from suffuse.tracing.batching import in_micro_batches
from suffuse.tracing.bytecode import is_library
from suffuse.tracing.calls import TakesGradients
from suffuse.tracing.coverage import ALL_FUNCTIONS, Coverage
from suffuse.tracing.exporting import (
    Example,
    capture_example,
    list_inputs,
    make_convention,
    plainly,
)
from suffuse.tracing.mixing import check_micro_batches
from suffuse.tracing.nesting import flatten
from suffuse.tracing.state import State
from suffuse.tracing.step_caches import CachedBlocks
from suffuse.tracing.trees import Branch, Leaf, Tree, join
from suffuse.tracing.wrapper import Wrapper
from suffuse.weights.locating import Location, locate, resolve


def _as_node(tree: Tree, make_slot: Any) -> Node:
    """As layouts and bundles know it, where anything but a tensor or a container is a constant."""
    if isinstance(tree, Branch):
        is_sequence = tree.cls in (tuple, list)
        kind: Any = tree.cls.__name__ if is_sequence else "dict"
        items = {key: _as_node(item, make_slot) for key, item in zip(*tree[1:], strict=True)}
        return structure.Container(kind, items)
    slot: Node | None = make_slot(tree) if isinstance(tree, Leaf) else None
    return slot or structure.Constant(None)


def _find_origin(module: nn.Module) -> Origin:
    """For an op that no line of the user's has made."""
    forward = inspect.unwrap(getattr(module.forward, "__func__", module.forward))
    if not inspect.isfunction(forward) or is_library(forward.__module__):
        return Origin("", "", 0)
    return Origin("", forward.__code__.co_filename, forward.__code__.co_firstlineno)


@dataclass
class Capturer:
    module: nn.Module
    snapshot: Snapshot
    arguments: Arguments
    autocast: dict[str, torch.dtype]
    settings: Settings
    pins: Pins
    # Whether the caller has them on.
    has_gradients: bool
    cache: CacheRequest | None
    coverage: Coverage = field(default_factory=Coverage)

    @functools.cached_property
    def state(self) -> State:
        """With all that the module might reach, since it is not known yet which code will run."""
        return self.snapshot.state.follow(ALL_FUNCTIONS)

    def capture(self, changing: list[Any]) -> Recipe:
        """`changing` are the registers of what should be inputs, besides the tensor arguments.

        Raises `TraceError` if the module's own code has to run in PyTorch.
        """
        if self.pins.stages and self.pins.stages.micro_batch:
            example = capture_example(self.module, self.arguments.args, self.arguments.kwargs)
            check_micro_batches(self.module, example, self.pins.stages)
        try:
            recipe: Recipe | None = self._capture(changing)
        except TraceError:
            if not changing:
                raise
            recipe = None
        if self.coverage.asks_types_of_numbers() and recipe and recipe.numbers:
            recipe = None
        if recipe and not (changing and recipe.count_eager_parts()):
            return recipe
        # What changes may be the cause.
        plain = self._capture([])
        if recipe and recipe.count_eager_parts() <= plain.count_eager_parts():
            return recipe
        values: dict[Any, object] = {**self.arguments.numbers, **self.snapshot.fingerprint.values}
        return replace(plain, fixed={register: repr(values[register]) for register in changing})

    def _capture(self, changing: list[Any]) -> Recipe:
        if not self.state.agrees_with(self.snapshot.state, [x for x in changing if type(x) is str]):
            raise TraceError("what changes has two names")
        eager, reads_numbers, first = EagerModules(self.module), False, None
        inputs = self._name_inputs([at for at in changing if at in self.snapshot.tensors])
        numbers = [at for at in changing if at not in self.snapshot.tensors]
        takes_gradients = False
        while True:
            self.coverage.oddity = ""
            attempt = Attempt(self.state, self.arguments, inputs, numbers, eager, reads_numbers)
            tracked = self._find_tracked(attempt, takes_gradients)
            try:
                with plainly(self.state):
                    recipe = self._write_recipe(attempt, inputs, numbers, tracked)
                if recipe.updates and eager.calls:
                    raise first or TraceError("it updates a buffer that PyTorch might read")
                return replace(recipe, eager_calls=eager.calls, reason=str(first or ""))
            except TakesGradients:
                takes_gradients = True
            except TraceError as error:
                if eager.needs_probe():
                    if not eager.probe(
                        self.state, self.snapshot.witness, attempt.registers.__getitem__
                    ):
                        raise first or error from None
                elif attempt.tape.has_skipped_number:
                    reads_numbers = True
                elif self.pins.stages or self.cache or not eager.add(error.module or eager.blamed):
                    raise first or error from None
                else:
                    first = first or error

    def _find_tracked(self, attempt: Attempt, takes_gradients: bool) -> Tracked | None:
        """A pipeline runs without gradients, and refuses them once they are asked for."""
        tracked = Tracked(is_enabled=self.has_gradients)
        if self.has_gradients and not self.pins.stages:
            inputs = tuple(port for port in attempt.ports if attempt.registers[port].requires_grad)
            tracked = Tracked(inputs, bool(self.snapshot.witness.trained))
        return tracked if takes_gradients or not tracked.is_empty else None

    def _name_inputs(self, paths: list[str]) -> dict[str, Any]:
        given = self.arguments
        own = [
            i for i, tensor in given.tensors.items() if tensor.numel() and i not in given.aliases
        ]
        places = {index: given.places[index] for index in own}
        inputs: dict[str, Any] = {}
        for register, place in (places | {path: (path,) for path in paths}).items():
            inputs[structure.name_port(place, [*inputs, NUMBERS])] = register
        return inputs

    def _describe_arguments(self, inputs: dict[str, Any]) -> Example:
        ports = {register: port for port, register in inputs.items()}

        def make_slot(leaf: Leaf) -> Slot | None:
            tensor = self.arguments.leaves[leaf.name]
            return Slot(ports[leaf.name], TensorType.of(tensor)) if leaf.name in ports else None

        (count, *keywords), trees = self.arguments.tree[1:]
        names = [*self.arguments.names[:count], *keywords]
        nodes = {name: _as_node(x, make_slot) for name, x in zip(names, trees, strict=True)}
        devices = {
            port: self.arguments.leaves[at].device for at, port in ports.items() if type(at) is int
        }
        splits = {
            ports[at]: find_split(x) for at, x in self.arguments.dtensors.items() if at in ports
        }
        return Example(inspect.Signature(), nodes, count, devices, self.autocast, splits=splits)

    def _make_forward(self) -> Callable[..., Any]:
        forward = self.module.forward
        if self.cache is None:
            return forward
        blocks, threshold = CachedBlocks(self.module, *self.cache), self.cache.cache.threshold

        def call(*args: Any, **kwargs: Any) -> Any:
            with blocks.tracing(torch.full((), threshold, dtype=torch.float64)):
                return forward(*args, **kwargs)

        return call

    def _write_recipe(
        self, attempt: Attempt, inputs: dict[str, Any], numbers: list[Any], tracked: Tracked | None
    ) -> Recipe:
        module, pins, mesh = self.module, self.pins, self.settings.mesh
        example = self._describe_arguments(inputs)
        layouts = find_layouts(pins.layouts, example.arguments, example.positional, mesh)
        layouts = pin_inputs(example.arguments, example.splits, layouts, mesh)
        forward = in_micro_batches(
            Wrapper(self._make_forward(), module), example, layouts, pins.stages
        )
        with checking_boundaries(pins.stages, module):
            exported = attempt.export(
                module, forward.forward, self.autocast, self.coverage, tracked
            )
        if self.coverage.oddity:
            raise TraceError(self.coverage.oddity)
        assert attempt.outcome
        assert attempt.log

        def make_slot(leaf: Leaf) -> Slot | None:
            kind, index = leaf.name
            return Slot(index, attempt.outputs[index]) if kind == "output" else None

        result = _as_node(attempt.outcome.result, make_slot)
        results = find_out_layouts(pins.out_layouts, result, mesh)
        placement = importer.Placement(
            self._choose_mesh(exported),
            self.settings.ranks,
            find_weight_layouts(pins.weight_layouts, module, mesh),
            pins.stages,
            results=pin_results(example.arguments, example.splits, result, results, mesh),
            pins_gradients=bool(example.splits),
        )
        specs = [importer.InputSpec(port, layouts.get(port)) for port in attempt.ports]
        origin = _find_origin(module)
        parts, outputs, updates = import_in_parts(exported, specs, placement, origin, tracked)
        buffers = locate({x: module.get_buffer(x) for x in updates}, module, self.state)
        for index, part in enumerate(parts):
            if isinstance(part, ProgramPart):
                parts[index] = replace(part, weights=self._locate(part))
        guards = list(attempt.tape.guards.values())
        recipe = Recipe(
            inputs,
            numbers,
            guards,
            parts,
            [],
            outputs,
            attempt.outcome,
            attempt.log.writes,
            not attempt.log.keeps_weights,
            tracked=tracked,
            updates={
                str(buffers[x]): read for x, read in updates.items() if isinstance(read, Read)
            },
        )
        is_particular = self.arguments.aliases or self.coverage.compares_identities()
        aliases = self.arguments.aliases if is_particular else None
        return replace(recipe, aliases=aliases, convention=self._find_convention(recipe))

    def _locate(self, part: ProgramPart) -> dict[str, Location]:
        locations = locate(part.weights, self.module, self.state)
        for weight in resolve(locations, self.state).values():
            if not can_be_weight(weight):
                raise TraceError(f"a weight is a {type(weight).__name__}, which has its own ops")
        return locations

    def _choose_mesh(self, exported: ExportedProgram) -> dict[str, int]:
        is_constrained = exported.graph.find_nodes(op="call_function", target=CONSTRAIN)
        if is_constrained or self.pins != NO_PINS or self.arguments.dtensors:
            return self.settings.mesh
        return self.settings.factor_mesh(list(self.arguments.tensors.values()))

    def _find_convention(self, recipe: Recipe) -> Convention | None:
        part = recipe.parts[0] if len(recipe.parts) == 1 else None
        outcome = recipe.outcome
        if (
            not isinstance(part, ProgramPart)
            or outcome.refills
            or outcome.overwrites
            or recipe.updates
        ):
            return None
        ports = {register: index for index, register in enumerate(part.results)}

        def get(leaf: Leaf) -> torch.Tensor:
            kind, index = leaf.name
            read = recipe.outputs[index] if kind == "output" else None
            if not isinstance(read, Read) or read.register not in ports or not read.dtype:
                raise Error("the program does not give it")
            stored = part.results[read.register].shape
            shape = stored[: len(stored) - read.dtype.is_complex]
            order.append(ports[read.register])
            return torch.empty(shape, dtype=read.dtype, device="meta")

        order: list[int] = []
        try:
            example = capture_example(self.module, self.arguments.args, self.arguments.kwargs)
            node, _ = flatten(join(outcome.result, get), "result")
        except Error:
            return None
        types = {slot.port: slot.type.dtype for slot in list_inputs(example)}
        if not all(port in types and types[port] not in SMALL_INTEGERS for port in part.inputs):
            return None
        if len(types) != len(recipe.inputs):
            return None
        node = structure.map_slots(node, lambda slot: Slot(order[slot.port], slot.type))  # type: ignore[index]
        # Tracing has not watched which dicts it goes through in order.
        ordered = structure.find_containers(example.arguments.values())
        return make_convention(self.module, example, node, ordered, None)
