"""diffusers' schedulers: the compiler's own version where it has one, and otherwise a table."""

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from suffuse.errors import Error
from suffuse.sampling.attributes import verify
from suffuse.sampling.configs import (
    PIPELINE_OPTIONS,
    apply_options,
    build,
    find_call_options,
    find_class,
    import_class,
    read_live_config,
    read_live_shift,
    rebuild,
    spell_config,
)
from suffuse.sampling.conformity import conforms
from suffuse.sampling.driving import following, list_call_options
from suffuse.sampling.schedulers import Part, Schedule
from suffuse.sampling.tabulating import Reader, Table, Wishes
from suffuse.support.checks import MAX_STEPS, check_integer, check_path, check_steps
from suffuse.support.files import read_json, reading
from suffuse.support.syntax import Syntax
from suffuse.support.tensors import describe


def _find_config(path: Path) -> Path:
    with reading(path):
        if not path.is_dir():
            return path
        folder = path / "scheduler" if (path / "scheduler").is_dir() else path
    return folder / "scheduler_config.json"


def _check_numbers(name: str, numbers: object, least: int) -> list[int] | None:
    if not isinstance(numbers, Iterable | None):
        raise Error(f"{name}: expected a list or a range, given {describe(numbers)}")
    return None if numbers is None else [check_integer(name, x, least, MAX_STEPS) for x in numbers]


class Tabulated(Schedule):
    """A scheduler as one loop has it, with the run that a call may bring."""

    def __init__(self, table: Table, given: Tensor | None = None) -> None:
        self.table, self._given = table, given

    def spell(self) -> Syntax:
        return self.table.spell()

    def emit_times(self, steps: int, sigmas: Tensor | None = None) -> Tensor:
        return self.table.emit_times(self._given)


class DiffusersScheduler(Schedule):
    """One of diffusers' schedulers: the object, its config, or the file or folder that has that.

    `options` replace keys of the config, or are what a pipeline passes: the keywords of its `step`
    and `set_timesteps`, `image_seq_len` for `mu`, and `even_sigmas` for the sigmas that Flux gives.
    If it `is_tabulated`, a program holds its coefficients for `step_counts` and `start_steps`.
    """

    def __init__(
        self,
        config: object,
        *,
        step_counts: Iterable[int] | None = None,
        start_steps: Iterable[int] | None = None,
        **options: Any,
    ) -> None:
        self._wishes = Wishes(
            _check_numbers("step_counts", step_counts, 1),
            _check_numbers("start_steps", start_steps, 0),
        )
        self._reader: Reader | None = None
        if isinstance(config, str | os.PathLike):
            path = _find_config(check_path("config", config))
            with reading(path):
                self._configure(read_json(path), options)
        elif isinstance(config, Mapping):
            self._configure(config, options)
        elif isinstance(getattr(config, "config", None), Mapping):
            self._follow(config, options)
        else:
            raise Error(f"expected a scheduler or its config, given {describe(config)}")

    @property
    def is_tabulated(self) -> bool:
        """False if the compiler has its formulas, for any number of steps."""
        return self._reader is not None

    def _configure(self, config: Mapping[str, Any], options: Mapping[str, Any]) -> None:
        self.config = apply_options(config, options)
        name = self.config.get("_class_name")
        if refusal := self._spell(options, find_class(name)):
            try:
                with following(name):
                    scheduler = build(import_class(name), self.config)
                self._tabulate(scheduler, self.config, options)
            except Error as error:
                raise self._explain(refusal, error) from None

    def _follow(self, scheduler: Any, options: Mapping[str, Any]) -> None:
        live = read_live_config(scheduler)
        live |= read_live_shift(scheduler, live)
        passed = {*PIPELINE_OPTIONS, *list_call_options(type(scheduler))}
        if is_rebuilt := any(key not in passed for key in options):
            live.pop("lowest_sigma", None)
        self.config = apply_options(live, options)
        name = self.config["_class_name"]
        refusal = self._spell(options, find_class(name))
        try:
            with following(name):
                scheduler = rebuild(scheduler, self.config) if is_rebuilt else scheduler
                if not refusal and conforms(scheduler, self.config):
                    return
            self._tabulate(scheduler, options, options)
        except Error as error:
            raise self._explain(refusal, error) from None

    def _spell(self, options: Mapping[str, Any], cls: type | None) -> Error | None:
        """Gives the compiler's reason if it has no version of the scheduler."""
        name = str(self.config.get("_class_name", "scheduler"))
        try:
            verify(name, spell_config(self.config, []))
        except Error as refusal:
            return refusal
        given = [key for key, value in options.items() if value is not None]
        self._attribute = spell_config(self.config, given)
        try:
            verify(name, self._attribute)
        except Error as refusal:
            # Any other option that the compiler passes over would have no effect.
            if not cls or list_call_options(cls).isdisjoint(set(given) - set(PIPELINE_OPTIONS)):
                raise
            return refusal
        return None

    @staticmethod
    def _explain(refusal: Error | None, error: Error) -> Error:
        """Where the compiler knows the class, it can name the key that is at fault."""
        if refusal is None or ': _class_name "' in str(refusal):
            return error
        return Error(f"{refusal}; and {error}")

    def _tabulate(
        self, scheduler: Any, offered: Mapping[str, Any], options: Mapping[str, Any]
    ) -> None:
        self._reader = Reader(scheduler, find_call_options(scheduler, offered, options))
        self._reader.try_out(self._wishes.step_counts or ())

    def __repr__(self) -> str:
        return f"DiffusersScheduler({self.config!r})"

    def spell(self) -> Syntax:
        return Syntax(self._attribute)

    def fit(
        self, steps: int | None, start: int | None, shape: Sequence[int], takes_runs: bool
    ) -> Schedule:
        """As a loop over latents of `shape` has it. `start` is None if each call chooses that."""
        if self._reader is None:
            return self
        if steps is None:
            raise Error(
                f"this {self._reader.name} is tabulated, and so needs steps; give any sigmas or "
                "timesteps to suffuse.DiffusersScheduler"
            )
        table = Table(self._reader, self._wishes, check_steps(steps), start, shape, takes_runs)
        return Tabulated(table)

    def _read(
        self, part: Part, steps: int, *shape: int, dtype: torch.dtype = torch.float32
    ) -> Tensor:
        if self._reader is None:
            return super()._read(part, steps, *shape, dtype=dtype)
        return torch.tensor(self._reader.get_part(part, steps), dtype=dtype)

    def timesteps(self, steps: int) -> Tensor:
        """The time that the model is given at each call."""
        return self._read("timesteps", check_steps(steps), steps)
