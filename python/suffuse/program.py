"""A compiled program, as the user holds it."""

import functools
import json
import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeAlias

import torch
from torch import Tensor
from torch.distributed.device_mesh import DeviceMesh

from suffuse import _runtime, toolchain
from suffuse.calling import handover, turns
from suffuse.calling.comparing import compare_inputs
from suffuse.calling.controls import Controls
from suffuse.calling.convention import Convention
from suffuse.calling.dtensors import Placer
from suffuse.calling.gradients import Pullback, track
from suffuse.calling.loading import Loaded, Release
from suffuse.calling.ports import Ports
from suffuse.calling.results import build_result
from suffuse.calling.seeds import Seed, check_generator, check_seed, draw_seed
from suffuse.calling.shards import (
    Holding,
    Shards,
    check_holding,
    expect_shards,
    find_holdings,
    find_shards,
)
from suffuse.calling.structure import find_slots
from suffuse.distributed.dtensors import as_ordinary, check_members, find_mesh
from suffuse.distributed.jobs import Job, check_timeout
from suffuse.distributed.launchers import find_job
from suffuse.errors import Error
from suffuse.importer import Backward
from suffuse.placement.options import Options
from suffuse.sessions import Resources, Session
from suffuse.support.checks import check_devices, check_path, check_steps, check_threads, check_word
from suffuse.support.tensors import describe, find_device
from suffuse.tracing.guards import Guards
from suffuse.weights import checkpoints, saving
from suffuse.weights.values import Weights

PathLike: TypeAlias = str | os.PathLike[str]
# For the length of one pass, gives the runtime with the weights of its call.
Lender: TypeAlias = Callable[[], AbstractContextManager[_runtime.Program]]


@dataclass(frozen=True)
class Source:
    text: str
    options: Options
    guards: Guards | None = None
    backward: Backward | None = None
    # Compiles the module again, with gradients for these inputs, and with these ports if any.
    differentiate: Callable[[tuple[str, ...], Ports | None], "Program"] | None = None


class Outcome(NamedTuple):
    call: handover.Call
    # The runtime's, unless this process gets none.
    outputs: list[Tensor] | None
    pullback: Pullback | None
    # Why there is none, though an input requires gradients.
    refusal: str
    # Makes a DTensor of the output with that index, if DTensors went in.
    place: Callable[[int, Tensor], Tensor] | None


def _list_sources(state_dict: object, buffers: object) -> list[Mapping[Any, object]]:
    if not isinstance(buffers, Mapping | None):
        raise Error(f"buffers: expected a dict of tensors, given {describe(buffers)}")
    if isinstance(state_dict, str | os.PathLike):
        state_dict = checkpoints.read(check_path("state_dict", state_dict)).tensors
    if not isinstance(state_dict, Mapping):
        raise Error(f"state_dict: expected a dict or a path, given {describe(state_dict)}")
    return [buffers or {}, state_dict]


class Program:
    """What `suffuse.compile` and `suffuse.load` return. Calls from several threads take turns."""

    def __init__(
        self,
        bundle: bytes,
        report: str,
        explanation: str,
        convention: Convention,
        weights: Weights,
        session: Session,
        source: Source | None = None,
    ) -> None:
        self._bundle = bundle
        self._report = report
        self._explanation = explanation
        self._convention = convention
        self._weights = weights
        self._session = session
        self._source = source
        self.draws_noise = _runtime.draws_noise(bundle)
        self._has_state = "state_bytes" in self.report()
        self._state = handover.StateChoice()
        # Those of the last call at which its step cache has skipped. Without a loop, [0] or none.
        self.skipped_steps: list[int] = []
        # Started on first use, so that compiling needs no weights, no arena and no GPU.
        self._loaded: Loaded | None = None
        self._settings = handover.Settings(find_holdings(convention, "root"))
        self._rank_count = len(self.report()["bytes_sent"])
        self._shards: dict[int | None, tuple[Shards, Shards]] = {}
        self._placers: dict[DeviceMesh, Placer] = {}
        self._unfused: Program | None = None
        # By the inputs that get gradients, and by whether shards are passed: the program with that
        # backward pass, or why not.
        self._differentiated: dict[tuple[tuple[str, ...], bool], Program | str] = {}
        # Undoes, for a while, the changes of the module that a sampler follows.
        self._as_compiled: Callable[[], AbstractContextManager[None]] = nullcontext

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        """Takes whole tensors as the module does, and returns what the module returns.

        `seed` decides all noise. Without it, one is drawn from `generator`, or else from PyTorch's
        own. A sampling loop whose length is left open also takes `steps`. `progress` is True for a
        bar, or a function of the steps done and of all steps, which cancels by returning False.
        The result has gradients for the inputs that require them, and is of DTensors if an input is
        one. A `Sampler`'s program also takes lists of seeds or generators, `latents_seed`,
        `noise_level` and `window`, as that does.
        """
        return self._call(self._settings, *args, **kwargs)

    def using(
        self,
        *,
        inputs: Holding | Mapping[str, Holding] | None = None,
        outputs: Holding = "whole",
        timeout: float | None = None,
        trace: PathLike | None = None,
        check_finite: bool = False,
    ) -> Callable[..., Any]:
        """The program as a function, to be called as the program is, with these settings.

        Under a launcher, `inputs` and `outputs` say what each process passes and gets: "whole"
        tensors, whole ones only on the "root", or its own "shard". By default the root's inputs
        count. `timeout` is how long a rank may wait for another, in seconds. `trace` is a file for
        each call's timeline.
        `check_finite` stops, slowly, at the first line that makes a NaN or an infinity. For that
        it compiles again, without fusing lines; a loaded program can only name a kernel's last.
        """
        settings = handover.Settings(
            find_holdings(self._convention, "root" if inputs is None else inputs),
            check_holding("outputs", outputs),
            None if timeout is None else check_timeout(timeout),
            None if trace is None else check_path("trace", trace),
            bool(check_finite),
            compares_inputs=inputs is None,
        )
        if settings.trace:
            _runtime.check_ending(settings.trace, ".json")
        # Another program would have another state.
        if check_finite and self._source and not self._has_state:
            return functools.partial(self._call_unfused, self._source, settings)
        return functools.partial(self._call, settings)

    def _call_unfused(
        self, source: Source, settings: handover.Settings, /, *args: Any, **kwargs: Any
    ) -> Any:
        with self._session.entering(), self._session.turn:
            if self._unfused is None:
                compiled = toolchain.compile(source.text, source.options._replace(unfused=True))
                self._unfused = Program(
                    *compiled, self._convention, self._weights, self._session, source
                )
            self._unfused._weights = self._weights
        return self._unfused._call(settings, *args, **kwargs)

    def shards(self) -> Shards:
        """What this process holds of each input and output: without a launcher, all of it."""
        self._check_size()
        found, hidden = self._find_shards()[0], self._convention.controls.list_inputs()
        return replace(found, inputs={k: x for k, x in found.inputs.items() if k not in hidden})

    @property
    def _job(self) -> Job:
        return self._session.find_job(self._rank_count)

    def _check_size(self) -> None:
        if self._job.size not in (1, self._rank_count):
            raise Error(
                f"the program has {self._rank_count} ranks, but {self._job.size} processes were "
                "started; start one for each rank, pass a DeviceMesh of some of them as mesh=, or "
                "set SUFFUSE_MPI=0 to run each alone"
            )

    def _find_shards(self, is_whole: bool = False) -> tuple[Shards, Shards]:
        """This process's, in the forward and the backward pass."""
        rank = None if is_whole or self._job.size == 1 else self._job.rank
        if rank not in self._shards:
            (self._shards[rank],) = find_shards(self._bundle, [rank])
        return self._shards[rank]

    @functools.cached_property
    def _ports(self) -> Ports:
        backward = self._source.backward if self._source else None
        return Ports.of(self._bundle, self._rank_count, backward)

    def _find_placer(self, call: handover.Call) -> Placer | None:
        if (mesh := find_mesh(call.inputs.values())) is None:
            return None
        check_members(mesh, self._job, self._rank_count)
        if mesh not in self._placers:
            slots = find_slots(self._convention.result)
            are_complex = [slot.port for slot in slots if slot.type.dtype.is_complex]
            self._placers[mesh] = Placer.of(mesh, self._ports, self._job.rank, are_complex)
        return self._placers[mesh]

    def _together(self, timeout: float | None = None) -> AbstractContextManager[None]:
        """Goes before the session's turn, since a thread may wait here for another."""
        return self._job.together(timeout)

    def _bind(
        self, settings: handover.Settings, args: Sequence[Any], kwargs: dict[str, Any]
    ) -> handover.Call:
        # A module may have a parameter of that name, which was compiled as None.
        is_ours = "generator" not in self._convention.arguments
        is_ours |= isinstance(kwargs.get("generator"), torch.Generator)
        generator = kwargs.pop("generator", None) if is_ours else None
        controls = self._convention.controls.choose(kwargs)
        generator = check_generator(generator, controls.batch)
        seed = check_seed("seed", kwargs.pop("seed", None), controls.batch)
        if seed is not None and generator is not None:
            raise Error("expected either a seed or a generator, given both")
        steps = None
        if "steps" in kwargs and "steps" not in self._convention.arguments:
            steps = check_steps(kwargs.pop("steps"))
        is_ours = "progress" not in self._convention.arguments
        progress = kwargs.pop("progress", False) if is_ours else False

        convention, ignored = self._convention, set()
        if self._job.size > 1:
            shards = self.shards().inputs.items()
            sharded = {name: shard for name, shard in shards if settings.inputs[name] == "shard"}
            convention = expect_shards(convention, sharded)
            if self._job.rank != 0:
                ignored = {name for name, held in settings.inputs.items() if held == "root"}
                # One bar is enough.
                progress = progress if callable(progress) else False
        needs_none = bool(ignored) and len(ignored) == len(settings.inputs)
        inputs = {} if needs_none and not args and not kwargs else convention.bind(args, kwargs)
        device = find_device(inputs)
        return handover.Call(
            inputs, ignored, device, seed, generator, steps, progress, settings, controls
        )

    def _agree(self, call: handover.Call) -> tuple[Seed, tuple[str, ...]]:
        """On the seed, and on the inputs that get gradients.

        Under a launcher, this also waits for the other processes to make the same call.
        """
        seed = call.seed
        if seed is None:
            seed = draw_seed(call.generator) if self.draws_noise else 0
        tracked: tuple[str, ...] = ()
        required = {name for name, tensor in call.inputs.items() if tensor.requires_grad}
        if required and torch.is_grad_enabled():
            sources = self._convention.sources
            tracked = tuple(
                sorted(required if sources is None else required & set().union(*sources))
            )
        if (job := self._job).size == 1:
            return seed, tracked
        find_digest = functools.cache(functools.partial(call.find_digest, self._bundle))
        timeout = check_timeout(call.settings.timeout)
        roots, tracked = turns.await_call(job, call.caller, seed, tracked, find_digest, timeout)
        return roots if call.seed is None else seed, tracked

    def _call(self, settings: handover.Settings, /, *args: Any, **kwargs: Any) -> Any:
        call, outputs, pullback, refusal, place = self._run(
            settings, lambda: self._bind(settings, args, kwargs)
        )
        if outputs is None:
            return None
        if pullback and call.inputs and not refusal and not pullback.ports.wanted.weights:
            outputs = track(outputs, pullback, call.inputs)
        result = build_result(self._convention, call.inputs, outputs, call.device, refusal, place)
        call.controls.note_in(result)
        return result

    def for_gradients(self, *inputs: str) -> "Program":
        """What runs in its place when these inputs require gradients. Its report has both passes.

        A tensor within an argument is named as in `shards`.
        """
        known = list(self.shards().inputs)
        if not inputs or not set(inputs) <= set(known):
            raise Error(f"inputs: expected some of {known}, given {list(inputs)}")
        with self._session.entering():
            found = self._differentiate(tuple(sorted(set(inputs))), has_shards=False)
        if isinstance(found, str):
            raise Error(found)
        return found

    def _differentiate(self, tracked: tuple[str, ...], has_shards: bool) -> "Program | str":
        source, key = self._source, (tracked, has_shards)
        if source is None:
            return "a loaded program has no backward pass; compile the module"
        if source.backward or source.differentiate is None:
            wanted = source.backward.wanted.inputs if source.backward else ()
            return self if set(tracked) <= set(wanted) else f"this program gives them for {wanted}"
        if key not in self._differentiated:
            try:
                ports = self._ports if has_shards else None
                self._differentiated[key] = source.differentiate(tracked, ports)
            except Error as error:
                self._differentiated[key] = f"no backward pass can be compiled: {error}"
        if isinstance(found := self._differentiated[key], Program):
            found._weights = found._weights.adopt(self._weights)
        return found

    def _choose(self, tracked: tuple[str, ...], call: handover.Call) -> "Program | str":
        """The program for a call that wants these gradients, or why there is none."""
        is_spread = self._job.size > 1
        if is_spread and call.settings.outputs == "root":
            return "every process calls backward, and so needs a result; leave out outputs='root'"
        has_shards = is_spread and call.has_shards()
        found = self._differentiate(tracked, has_shards)
        if has_shards and isinstance(found, Program) and not found._ports.serves(call, self._ports):
            return "its backward pass has other shards; keep the module as it was compiled"
        return found

    def _list_shapes(self, call: handover.Call, is_backward: bool) -> list[Sequence[int]]:
        """Of the outputs, as this process gets them."""
        own, whole = (self._find_shards(x)[is_backward].outputs for x in (False, True))
        shapes: list[Sequence[int]] = []
        for index, holding in enumerate(call.list_holdings(len(whole))):
            is_absent = holding == "root" and self._job.rank != 0
            shapes.append([0] if is_absent else (own if holding == "shard" else whole)[index].shape)
        return shapes

    def _run(self, settings: handover.Settings, bind: Callable[[], handover.Call]) -> Outcome:
        job = self._job
        with self._session.entering(), self._together(settings.timeout):
            call = bind()
            placer = self._find_placer(call)
            seed, tracked = self._agree(call)
            # Only now are all processes known to come to PyTorch's collectives.
            call = placer.take_apart(call) if placer else call
            chosen = self._choose(tracked, call) if tracked else self
            program, refusal = (self, chosen) if isinstance(chosen, str) else (chosen, "")
            compare_inputs(job, call, bool(program._source and program._source.backward))
            with self._session.turn:
                lender = program._make_lender()
                with lender() as runtime:
                    shapes = self._list_shapes(call, is_backward=False)
                    returned = handover.call(runtime, call, seed, shapes, state=self._state)
                outputs, trace, saved, self.skipped_steps = returned
                self._state = self._state._replace(resets=False)
                pullback = program._make_pullback(call, seed, saved, lender) if saved else None
        if settings.trace and job.rank == 0:
            _runtime.write_files({settings.trace: trace})
        has_result = job.rank == 0 or settings.outputs != "root"
        place = placer.place if placer and call.outputs else None
        return Outcome(call, outputs if has_result else None, pullback, refusal, place)

    def _make_pullback(
        self, call: handover.Call, seed: Seed, saved: _runtime.Saved, lender: Lender
    ) -> Pullback | None:
        if not (self._loaded and self._source and (backward := self._source.backward)):
            return None
        # Autograd decides how long the inputs are kept.
        call, names = replace(call, inputs={}, seed=seed, progress=False), self._loaded.cotangents

        def run(given: handover.Call, kept: _runtime.Saved | None) -> tuple[list[Tensor], Any]:
            with self._session.entering(), self._together(given.settings.timeout), torch.no_grad():
                self._agree(given)
                if kept:
                    compare_inputs(self._job, given, has_gradients=True)
                with self._session.turn, lender() as runtime:
                    shapes = self._list_shapes(given, is_backward=bool(kept))
                    returned = handover.call(runtime, given, seed, shapes, kept)
            return returned.outputs, returned.saved

        def run_backward(kept: _runtime.Saved, cotangents: Sequence[Tensor]) -> list[Tensor]:
            inputs = dict(zip(names, map(as_ordinary, cotangents), strict=True))
            return run(call.reverse(backward, inputs, is_root=self._job.rank == 0), kept)[0]

        def save_again(inputs: Mapping[str, Tensor]) -> Any:
            return run(replace(call, inputs=inputs), None)[1]

        return Pullback(backward, run_backward, save_again, saved)

    def report(self) -> dict[str, Any]:
        """What one call costs: bytes sent, flops, products, collectives, kernels and memory."""
        report: dict[str, Any] = json.loads(self._report)
        return report

    def choices(self) -> list[dict[str, str]]:
        """What runs the kernels and each library call on a GPU. This loads the program there.

        Each has a "subject" and an "answer", and a "problem" if that is slower than intended.
        """
        with self._session.entering(), self._together(), self._session.turn:
            keys = ("subject", "answer", "problem")
            return [dict(zip(keys, choice, strict=True)) for choice in self._start().choices]

    def explain(self) -> str:
        """A table of the collectives, and which rank holds which part of each input and output."""
        return self._explanation

    def ir(self, phase: str | None = None) -> str:
        """The IR after a phase such as "infer" or "fuse", or else as it was imported."""
        if self._source is None:
            raise Error("a loaded program has no IR; compile the module to see it")
        if phase is None:
            return self._source.text
        text, options = self._source.text, self._source.options
        return toolchain.print_after(text, check_word("phase", phase), options)

    def update_weights(
        self,
        state_dict: Mapping[str, Tensor] | PathLike,
        *,
        buffers: Mapping[str, Tensor] | None = None,
        partial: bool = False,
    ) -> None:
        """Replaces the weights, and compiles nothing. A refusal leaves the old ones in place.

        Takes a state dict, a safetensors file, the index of a sharded checkpoint, or the folder of
        either. Non-persistent buffers keep their values, unless `buffers` has new ones. It refuses
        if the module has changed in anything else that decides what it computes.

        With `partial`, such as for a LoRA, weights that are left out keep their values, and a key
        that names no weight is refused.
        """
        with self._session.entering():
            # One that has given back its memory takes the weights with its next call.
            is_started, old = bool(self._loaded and not self._loaded.is_released), self._weights
            try:
                with self._together() if is_started else nullcontext(), self._session.turn:
                    old = self._weights
                    self._weights = self._update(_list_sources(state_dict, buffers), partial)
                    if is_started:
                        self._start()
            except BaseException:
                self._weights = old
                # Other processes may have come further, and will hand their weights over again.
                if self._job.size > 1 and self._loaded:
                    self._loaded.doubt_weights()
                raise

    def _update(self, sources: Sequence[Mapping[Any, object]], is_partial: bool) -> Weights:
        old, guards = self._weights, self._source.guards if self._source else None
        if is_partial:
            unused = guards.list_keys() if guards else ()
            sources = [old.resolve_keys(source, unused) for source in sources]
        new = old.update(*sources, may_leave_gaps=is_partial)
        self._check_module(new)
        return new.share(self._session.copies, old)

    def _check_module(self, new: Weights) -> None:
        """Refuses one that has changed in more than its weights."""
        if self._source and self._source.guards:
            with toolchain.COMPILER_TURN, self._as_compiled():
                self._source.guards.check(self._weights, new)

    def _take_controls(self, controls: Controls) -> None:
        """For a new program, some of whose keywords they are to give."""
        self._convention = self._convention.hand_to(controls)
        self._settings = handover.Settings(find_holdings(self._convention, "root"))

    def reset(self) -> None:
        """Has the next call start from the state that the module was compiled with."""
        with self._session.entering(), self._session.turn:
            self._state = self._state._replace(resets=True)

    def release(self, *, weights: bool = False) -> None:
        """Gives back the memory that calls work in, until the next call takes it again.

        With `weights`, the ranks also drop their copies of the weights and what they have prepared
        from them. Under a launcher, all processes release together.
        """
        self._release(Release.EVERYTHING if weights else Release.BUFFERS)

    def offload(self) -> None:
        """As `release`, and the GPUs' weights wait in host memory for the next call."""
        self._release(Release.DEVICE)

    def _release(self, what: Release) -> None:
        for other in (self._unfused, *self._differentiated.values()):
            if isinstance(other, Program):
                other._release(what)
        if self._loaded is not None and not self._loaded.ranks.is_forked:
            with self._session.entering(), self._together(), self._session.turn:
                self._loaded.release(what)

    def save(self, path: PathLike) -> None:
        """Writes the bundle, and its weights beside it as .safetensors: both whole, or neither."""
        saving.write(check_path("path", path), self._bundle, self._convention, self._weights)

    def __reduce__(self) -> Any:
        raise Error("a program cannot be pickled or copied; use save and load")

    def _load(self) -> Loaded:
        if (
            self._loaded
            and self._loaded.ranks.is_forked
            and self._has_state
            and not self._state.resets
        ):
            raise Error("the program's state has stayed with the parent of this process; reset it")
        if self._loaded is None or self._loaded.ranks.is_forked:
            self._check_size()
            self._loaded = Loaded(self._session, self._bundle, self._job)
        return self._loaded

    def _make_lender(self) -> Lender:
        """Of the current weights."""
        self._weights.check_complete()
        loaded, weights = self._load(), self._weights
        return lambda: nullcontext(loaded.prepare(weights))

    def _start(self) -> _runtime.Program:
        """The runtime, with the current weights."""
        with self._make_lender()() as runtime:
            return runtime


def load(
    path: PathLike,
    weights: Mapping[str, Tensor] | PathLike | None = None,
    *,
    mesh: DeviceMesh | None = None,
    threads: int | None = None,
    devices: Sequence[int] | None = None,
) -> Program:
    """Loads what `Program.save` or suffuse-compile wrote, and readies it if it has its weights.

    `weights` is as for `update_weights`; by default they are in the .safetensors file beside the
    bundle. `mesh` has the processes that run it, by default all. A bundle holds native code: load
    only those that you would trust as an executable.
    """
    path = check_path("path", path)
    threads, gpus = check_threads(threads), check_devices(devices)
    if (job := find_job(mesh)) is None and mesh is not None:
        raise Error(
            f"mesh: expected a DeviceMesh, as a bundle has its axes, given {describe(mesh)}"
        )
    saved = saving.read(path, needs_weights=weights is None)
    session = Session(Resources(saved.weights.target, threads, (*gpus,), job))
    program = Program(*saved, session)
    if job and job.size != program._rank_count:
        raise Error(
            f"mesh: it has {job.size} processes, but {path} has {program._rank_count} ranks; pass "
            "a mesh of that size, or compile for this one"
        )
    if weights is not None:
        program.update_weights(weights)
    if weights is not None or len(saved.weights.values) == len(saved.weights.types):
        with program._together(), session.turn:
            program._start()
    return program
