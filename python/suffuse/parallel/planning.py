"""Finds the plan for a call of one module, and makes it if there is none."""

from collections import Counter, OrderedDict, defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import TypeAlias

import torch
from torch import nn

from suffuse import toolchain
from suffuse.calling.loading import Release
from suffuse.calling.progress import announcing
from suffuse.calling.structure import Place
from suffuse.distributed.wrappers import staying_gathered
from suffuse.errors import CompileError, TraceError
from suffuse.importer.parts import ProgramPart
from suffuse.parallel.arguments import Arguments
from suffuse.parallel.budget import Holding, count_borrowed
from suffuse.parallel.capturing import Capturer
from suffuse.parallel.compiling import Request, choose_quantized, fit
from suffuse.parallel.plans import Plan
from suffuse.parallel.programs import ModuleProgram
from suffuse.parallel.recipes import Recipe
from suffuse.parallel.registers import Registers
from suffuse.parallel.settings import NO_PINS, Pins
from suffuse.parallel.shared import Shared
from suffuse.parallel.snapshots import Snapshot
from suffuse.parallel.step_caches import CacheRequest
from suffuse.placement.options import Options
from suffuse.support.collector import pausing_collector
from suffuse.support.digests import digest
from suffuse.tracing.bytecode import is_library
from suffuse.tracing.calls import find_autocast
from suffuse.tracing.coverage import Functions
from suffuse.tracing.state import State
from suffuse.tracing.trees import Branch, list_nodes
from suffuse.weights.locating import resolve

# A module that needs a new plan in so many calls in a row, for the same shapes, is given up.
_MOST_MISSES = 12
# The arenas of a module's loaded programs, as a multiple of the largest, or else in bytes.
_MOST_ARENAS, _MOST_ARENA_BYTES = 4, 1 << 28

_CallKey: TypeAlias = tuple[Branch, str]


class Planner:
    def __init__(
        self, shared: Shared, component: str, name: str, module: nn.Module, pins: Pins
    ) -> None:
        self._shared, self._component, self._name = shared, component, name
        self._module, self._pins = module, pins
        # Its own hooks run in Python, around the programs.
        self.snapshot = Snapshot(
            State({"self": module}, module, shared.get_functions(module)), None
        )
        self._caught_up = self.snapshot.token
        # By the keys of a snapshot and of a call.
        self._plans: dict[tuple[str, _CallKey], list[Plan]] = defaultdict(list)
        # The one that was used last is at the end.
        self._programs: OrderedDict[Hashable, ModuleProgram] = OrderedDict()
        # What its programs take of a rank's memory, and the most that all modules' may.
        self._holding = Holding(component, 0, 0)
        self._limit: int | None = None
        self._classes: tuple[type, ...] = ()
        self._written: object = None
        self._last: Plan | None = None
        self._call_key: _CallKey = Branch(tuple, (), ()), ""
        self._misses: Counter[Hashable] = Counter()
        self._last_numbers: dict[Hashable, str] = {}
        self._changing: set[Place] = set()

    def _find_changing(self, arguments: Arguments) -> list[int]:
        """The numbers among the arguments that have ever changed."""
        for index, number in arguments.numbers.items():
            place = arguments.places[index]
            # An integer that changes with a shape is most likely a size.
            key = (place, arguments.tree) if type(number) is int else place
            if self._last_numbers.setdefault(key, repr(number)) != repr(number):
                self._changing.add(place)
        return [index for index in arguments.numbers if arguments.places[index] in self._changing]

    def find_device(self, arguments: Arguments) -> torch.device:
        """Where the results go. As in PyTorch, CPU tensors may accompany those of a GPU."""
        given = [tensor.device for tensor in arguments.tensors.values()]
        devices = [each for each in (*given, *self.snapshot.devices) if each.type != "cpu"]
        for device in devices:
            if device.type not in ("cuda", "meta"):
                raise TraceError(f"it has tensors on {device}, for which there is no target")
            if device.type == "meta" and not any(each.type == "meta" for each in given or [device]):
                raise TraceError("its weights are on the meta device, and its arguments are not")
        return devices[0] if devices else torch.device("cpu")

    def find_plan(
        self, arguments: Arguments, cache: CacheRequest | None
    ) -> tuple[Plan, Registers, torch.device]:
        """Raises `TraceError` if the module's own code has to run in PyTorch."""
        self._refresh()
        device, changing = self.find_device(arguments), self._find_changing(arguments)
        options = self._shared.settings.find_options(device, self._pins, bool(arguments.dtensors))
        fixed = [number for index, number in arguments.numbers.items() if index not in changing]
        modes = find_autocast(), torch.get_default_dtype(), options.precision, cache
        tracked = (arguments.list_tracked(), self.snapshot.witness.trained_places)
        has_gradients = torch.is_grad_enabled() and any(tracked)
        self._call_key = arguments.tree, repr((fixed, changing, modes, has_gradients and tracked))
        for plan in reversed(self._plans[self.snapshot.key, self._call_key]):
            if (registers := plan.accept(arguments, self.snapshot)) is not None:
                self.forget_misses()
                break
        else:
            shapes = tuple(tuple(tensor.shape) for tensor in arguments.tensors.values())
            self._misses[shapes] += 1
            if self._misses[shapes] > _MOST_MISSES:
                raise TraceError("each call needs another program; pass what changes as a tensor")
            with (
                toolchain.COMPILER_TURN,
                pausing_collector(),
                announcing(self._name, shapes),
                staying_gathered(self._module),
            ):
                recipe, registers = self._find_recipe(arguments, changing, cache)
                plan = self._compile(recipe, options, device)
            self._plans[self.snapshot.key, self._call_key].append(plan)
        if not plan.can_overwrite(arguments):
            raise TraceError("it changes an argument in place that has gaps, or shares its memory")
        if plan is not self._last or self._caught_up is not self.snapshot.token:
            self._switch_to(plan, device)
        elif device.type != "meta":
            self._make_room()
        return plan, registers, device

    def write_state(self, plan: Plan, registers: Registers) -> None:
        """As the module's own code would have."""
        old, recipe = self.snapshot, plan.recipe
        if self._written == (plan, old.token):
            return
        for write, contents in [(each, each.compute(registers)) for each in recipe.writes]:
            write.apply(old.state, contents)
        # The next call may write other numbers, so those become inputs too.
        varies = recipe.writes_numbers()
        if not old.is_current():
            self.snapshot = Snapshot(old.state.refresh(), old, notes_changes=varies)
        if recipe.is_settled and not varies:
            self._written = plan, self.snapshot.token
            plans = self._plans[self.snapshot.key, self._call_key]
            plans += [plan] * (old.inputs == self.snapshot.inputs and plan not in plans)

    def _refresh(self) -> None:
        if not self.snapshot.is_current():
            self.snapshot = Snapshot(self.snapshot.state.refresh(), self.snapshot)

    def forget_misses(self) -> None:
        self._misses.clear()

    def _find_key(self, call_key: _CallKey) -> tuple[str, bool]:
        """For the recipes of such a call now. Also says whether another process can use them."""
        snapshot, settings = self.snapshot, self._shared.settings
        self._shared.keep(snapshot.fingerprint.unseen)
        key = digest(
            snapshot.key, call_key, self._pins, settings.mesh, settings.ranks, settings.links
        )
        return key, snapshot.fingerprint.is_portable and not self._pins.stages

    def _follow_classes(self, arguments: Arguments) -> None:
        """The methods of an argument are code of the call too."""
        classes = [node.cls for node in list_nodes(arguments.tree) if isinstance(node, Branch)]
        new = [x for x in classes if not is_library(x.__module__) and x not in self._classes]
        if new:
            self._classes += tuple(dict.fromkeys(new))
            self._widen(
                self.snapshot.state.follow(self.snapshot.state.functions, classes=self._classes)
            )

    def _find_recipe(
        self, arguments: Arguments, changing: list[int], cache: CacheRequest | None
    ) -> tuple[Recipe, Registers]:
        shared = self._shared
        self._follow_classes(arguments)
        for recipe in reversed(shared.list_recipes(*self._find_key(self._call_key))):
            if (registers := Plan(recipe, {}).accept(arguments, self.snapshot)) is not None:
                return recipe, registers
        capturer = Capturer(
            self._module,
            self.snapshot,
            arguments,
            find_autocast(),
            shared.settings,
            self._pins,
            torch.is_grad_enabled(),
            cache,
        )
        try:
            recipe = capturer.capture([*changing, *self.snapshot.inputs])
        except TraceError as fault:
            self._follow(capturer.coverage.add_to(self.snapshot.state.functions))
            shared.add_fault(self._find_key(self._call_key)[0], fault)
            raise
        self._follow(capturer.coverage.add_to(self.snapshot.state.functions))
        state = self.snapshot.state
        has_holders = all(write.holder in state.holders for write in recipe.writes)
        if not has_holders or not state.agrees_with(capturer.state, recipe.list_paths()):
            self._follow(state.functions.widen_to_all())
        if (registers := Plan(recipe, {}).accept(arguments, self.snapshot)) is None:
            raise TraceError("a branch depends on something that changes by itself")
        recipe = replace(recipe, is_portable=not capturer.coverage.has_foreign_ops)
        shared.add_recipe(*self._find_key(self._call_key), recipe)
        return recipe, registers

    def _follow(self, functions: Functions) -> None:
        if functions != self.snapshot.state.functions:
            self._shared.set_functions(self._module, functions)
            self._widen(self.snapshot.state.follow(functions))
        self._refresh()

    def _widen(self, state: State) -> None:
        """Takes in what more code reads. The plans that have served the module still do."""
        old, self.snapshot = self.snapshot, Snapshot(state, self.snapshot)
        if self.snapshot.key == old.key or self.snapshot.inputs != old.inputs or old.is_written():
            return
        for (state_key, call_key), plans in list(self._plans.items()):
            for plan in plans if state_key == old.key else ():
                if self.snapshot.state.agrees_with(old.state, plan.recipe.list_paths()):
                    self._plans[self.snapshot.key, call_key].append(plan)
                    self._shared.add_recipe(*self._find_key(call_key), plan.recipe)

    def _compile(self, recipe: Recipe, options: Options, device: torch.device) -> Plan:
        shared, programs = self._shared, {}
        session = shared.find_session(shared.settings.find_resources(options, device))
        parts = {i: x for i, x in enumerate(recipe.parts) if isinstance(x, ProgramPart)}
        weights = [resolve(part.weights, self.snapshot.state) for part in parts.values()]
        requests: Sequence[Request] = [
            Request(part.text, choose_quantized(options, self._module, own))
            for part, own in zip(parts.values(), weights, strict=True)
        ]
        limit, borrowed = shared.settings.memory_limit, 0
        if device.type != "meta":
            plain = {id(x): x for own in weights for x in own.values() if not options.quantize}
            borrowed = count_borrowed(plain.values(), session.resources.target)
            limit = shared.budget.find_limit(shared.settings, session.resources, borrowed)
            self._limit = shared.budget.find_limit(shared.settings, session.resources)
        try:
            requests = fit(shared, requests, limit)
            bundles = [shared.compile(*request) for request in requests]
        except CompileError as error:
            # These refuse what the user has asked for, and not the model.
            is_asked = options.strict or options.quantize or shared.settings.memory_limit
            if is_asked or self._pins != NO_PINS:
                raise
            raise TraceError(str(error)) from None
        for (index, part), (_, own), compiled in zip(parts.items(), requests, bundles, strict=True):
            if (key := digest(part.text, own, session.resources)) not in self._programs:
                self._programs[key] = ModuleProgram(
                    compiled,
                    part,
                    own,
                    session,
                    self._module,
                    self.snapshot,
                    recipe.convention,
                    shared.kind,
                )
                shared.programs[self._component].append(self._programs[key])
            programs[index] = self._programs[key]
            programs[index].is_guarded |= bool(recipe.guards)
        return Plan(recipe, programs, borrowed)

    def _switch_to(self, plan: Plan, device: torch.device) -> None:
        """Frees what other plans hold and do not need, and then loads this one."""
        own = set(plan.programs.values())
        for key, program in list(self._programs.items()):
            if program in own:
                self._programs.move_to_end(key)
            else:
                program.catch_up(self.snapshot)
        loaded = [each for each in self._programs.values() if each.is_loaded or each in own]
        largest = max((each.arena_bytes for each in loaded), default=0)
        room = max(_MOST_ARENAS * largest, _MOST_ARENA_BYTES)
        for program in reversed(loaded):
            room -= 0 if program in own else program.arena_bytes
            if room < 0:
                program.unload()
        plan.follow(self.snapshot)
        if device.type != "meta":
            kept = [each for each in loaded if each.is_loaded or each in own]
            self._holding = Holding(
                self._component,
                sum(each.peak_bytes - each.weight_bytes for each in kept),
                max(sum(each.weight_bytes for each in own) - plan.borrowed_bytes, 0),
            )
            self._make_room()
            for program in plan.programs.values():
                program.load()
        self._last, self._caught_up = plan, self.snapshot.token

    def _make_room(self) -> None:
        shared = self._shared
        shared.budget.admit(self, self._holding, self._limit, shared.settings.offloads)

    def release(self, what: Release) -> None:
        for program in self._programs.values():
            program._release(what)
