"""What the modules of one `parallelize` share: settings, ranks, and what has been compiled."""

import os
import re
import threading
import warnings
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from torch import nn

from suffuse import caching, toolchain
from suffuse.calling.handover import Kind
from suffuse.distributed.launchers import find_world
from suffuse.errors import Error, FallbackWarning, TraceError
from suffuse.importer import find_caller
from suffuse.parallel.budget import Budget
from suffuse.parallel.programs import ModuleProgram
from suffuse.parallel.recipes import Recipe
from suffuse.parallel.settings import Settings
from suffuse.placement.options import Options
from suffuse.sessions import Resources, Session
from suffuse.support.digests import digest
from suffuse.tracing.coverage import Functions, load_functions, store_functions

# Of one call, as for prompts of so many lengths. The programs of the others stay in the cache.
_MOST_STORED_RECIPES = 16


@dataclass(eq=False)
class Shared:
    settings: Settings
    # Whether a module's state shows all of its code, so that its recipes may go to the disk.
    shows_code: bool = True
    kind: Kind = "module"
    undo: Callable[[], object] = lambda: None
    # By component.
    programs: dict[str, list[ModuleProgram]] = field(default_factory=dict)
    budget: Budget = field(default_factory=Budget)
    _turns: "dict[int, threading.RLock]" = field(default_factory=dict)
    _sessions: dict[Resources, Session] = field(default_factory=dict)
    # Equal modules, such as the blocks of an open one, are captured and compiled once.
    _recipes: dict[str, list[Recipe]] = field(default_factory=dict)
    _faults: dict[str, str] = field(default_factory=dict)
    _compiled: dict[str, tuple[bytes, str, str]] = field(default_factory=dict)
    _functions: dict[type, Functions] = field(default_factory=dict)
    _kept: dict[int, object] = field(default_factory=dict)
    _reported: set[str] = field(default_factory=set)

    @property
    def turn(self) -> "threading.RLock":
        # By process, since a forked one lacks the thread that has the turn.
        return self._turns.get(os.getpid()) or self._turns.setdefault(
            os.getpid(), threading.RLock()
        )

    def find_session(self, resources: Resources) -> Session:
        return self._sessions.setdefault(resources, Session(resources))

    def compile(self, text: str, options: Options) -> tuple[bytes, str, str]:
        if (key := digest(text, options)) not in self._compiled:
            self._compiled[key] = toolchain.compile(text, options)
        return self._compiled[key]

    def list_recipes(self, key: str, is_portable: bool) -> list[Recipe]:
        """They differ in their guards. Raises again if capturing has failed."""
        if key in self._faults:
            raise TraceError(self._faults[key])
        if key not in self._recipes:
            self._recipes[key] = (is_portable and self.shows_code and caching.load(key)) or []
        return self._recipes[key]

    def add_recipe(self, key: str, is_portable: bool, recipe: Recipe) -> None:
        self._faults.pop(key, None)
        recipes = self.list_recipes(key, is_portable)
        recipes.append(recipe)
        if is_portable and self.shows_code and recipe.is_portable:
            caching.store(key, [x for x in recipes if x.is_portable][-_MOST_STORED_RECIPES:])

    def get_functions(self, module: nn.Module) -> Functions:
        if type(module) not in self._functions:
            self._functions[type(module)] = load_functions(module)
        return self._functions[type(module)]

    def set_functions(self, module: nn.Module, functions: Functions) -> None:
        self._functions[type(module)] = functions
        store_functions(module, functions)

    def keep(self, objects: Iterable[object]) -> None:
        """A key has their addresses, which no other object may come to have."""
        self._kept |= {id(each): each for each in objects}

    def add_fault(self, key: str, fault: TraceError) -> None:
        self._faults[key] = str(fault)

    def forget_faults(self) -> None:
        self._faults.clear()

    def report(self, subject: str, reason: str) -> None:
        """Once for each line, however many modules share it."""
        reason = reason.partition("\n")[0]
        if self.settings.exact:
            raise Error(
                f"exact: {subject[0].lower()}{subject[1:]} would run in PyTorch, whose bits depend "
                f"on the batch and the threads: {reason}"
            )
        job = self.settings.job
        is_first = (job if job.size > 1 else find_world()).rank == 0
        place = re.match(r".*?:\d+(?=[: ])", reason)
        if (key := place[0] if place else reason) not in self._reported and is_first:
            self._reported.add(key)
            message = f"{subject} runs in PyTorch, and the rest is compiled: {reason}"
            caller = find_caller()
            warnings.warn_explicit(message, FallbackWarning, caller.file, caller.line)
