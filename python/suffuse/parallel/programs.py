"""A program whose weights are its module's."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from suffuse import _runtime
from suffuse.calling import handover
from suffuse.calling.convention import Convention
from suffuse.calling.gradients import track
from suffuse.calling.loading import Release
from suffuse.errors import Error
from suffuse.importer.parts import ProgramPart
from suffuse.parallel.snapshots import Snapshot
from suffuse.placement.options import Options
from suffuse.program import Lender, PathLike, Program, Source
from suffuse.sessions import Session
from suffuse.support.tensors import DTYPE_NAMES, TensorType, as_real, as_stored, check_readable
from suffuse.weights.locating import Location, resolve
from suffuse.weights.quantized import list_quantized
from suffuse.weights.values import Weights
from suffuse.weights.witness import as_value


def _find_port_type(type_: TensorType) -> TensorType:
    is_kept = type_.dtype in DTYPE_NAMES or type_.dtype.is_floating_point
    return type_ if is_kept else replace(type_, dtype=torch.int32)


def _count_weight_bytes(report: Mapping[str, Any]) -> int:
    """Of the rank that has the most."""
    passes = [report, *filter(None, [report.get("backward")])]
    others = [each[key] for each in passes for key in ("arena_bytes", "workspace_bytes")]
    others += filter(None, [report.get("saved_bytes"), report.get("state_bytes")])
    return int(
        max(peak - sum(rest) for peak, *rest in zip(report["peak_bytes"], *others, strict=True))
    )


class ModuleProgram(Program):
    def __init__(
        self,
        compiled: tuple[bytes, str, str],
        part: ProgramPart,
        options: Options,
        session: Session,
        module: nn.Module,
        snapshot: Snapshot,
        convention: Convention | None,
        kind: handover.Kind,
    ) -> None:
        weights = Weights.describe(module, resolve(part.weights, snapshot.state))
        types = {name: _find_port_type(each) for name, each in weights.types.items()}
        quantized = list_quantized(json.loads(compiled[1]))
        weights = replace(
            weights, types=types, target=session.resources.target, quantized=quantized
        )
        convention = convention or Convention.of_ports(
            {port: _find_port_type(type_) for port, (_, type_) in part.inputs.items()},
            list(map(_find_port_type, part.results.values())),
        )
        source = Source(part.text, options, backward=part.backward)
        super().__init__(*compiled, convention, weights, session, source)
        self._settings = replace(self._settings, kind=kind)
        # The weights that FSDP holds whole only during a pass. `_weights` has no values for them.
        self._gathered: dict[str, Tensor] = {}
        # Whether it is right only for the inputs that its plans let through.
        self.is_guarded = False
        report = self.report()
        self.arena_bytes: int = max(report["arena_bytes"])
        self.weight_bytes: int = _count_weight_bytes(report)
        self.peak_bytes: int = max(report["peak_bytes"])
        self._locations: Mapping[str, Location] = {}
        self._followed: object = None

    def follow(self, locations: Mapping[str, Location], snapshot: Snapshot) -> None:
        """Takes each weight that the module has there."""
        if locations is self._locations and snapshot.token is self._followed:
            return
        old, target = self._weights, self._weights.target
        values: dict[str, Any] = {}
        found = resolve(locations, snapshot.state)
        self._gathered = {name: x for name, x in found.items() if id(x) in snapshot.gathered}
        for name, tensor in found.items():
            at = locations[name]
            if (isinstance(at, str) and not snapshot.witness.has(tensor)) or tensor.is_meta:
                continue
            value: Any
            if isinstance(at, str):
                value = snapshot.witness.lend(tensor, target, old.quantized.get(name))
            else:
                value = (
                    old.values[name] if self._locations.get(name) is at else as_stored(at, target)
                )
            if _find_port_type(TensorType.of(as_real(tensor))) == old.types[name]:
                values[name] = value
        if values.keys() != old.values.keys() or any(
            x is not old.values[k] for k, x in values.items()
        ):
            self._weights = replace(old, values=values)
        self._locations, self._followed = locations, snapshot.token

    def catch_up(self, snapshot: Snapshot) -> None:
        """For one that is not about to run, which must not keep old weights in memory."""
        self.follow(self._locations, snapshot)
        if self._loaded and self._loaded.prepared is not self._weights and self._weights.types:
            self.unload()

    @property
    def is_loaded(self) -> bool:
        return self._loaded is not None

    def load(self) -> None:
        with self._session.entering(), self._together(), self._session.turn:
            if self._gathered:
                self._load()
            else:
                self._start()

    def _make_lender(self) -> Lender:
        if not self._gathered:
            return super()._make_lender()
        loaded, weights, gathered = self._load(), self._weights, self._gathered

        @contextmanager
        def lend() -> Iterator[_runtime.Program]:
            for name, tensor in gathered.items():
                check_readable(f"weight '{name}', which FSDP gathers in its module's call", tensor)
            values = {
                name: as_value(x, weights.target, weights.quantized.get(name))
                for name, x in gathered.items()
            }
            yield loaded.prepare(replace(weights, values=weights.values | values))
            loaded.release(Release.EVERYTHING)

        return lend

    def unload(self) -> None:
        with self._session.turn:
            self._loaded = self._unfused = None

    def run(
        self, inputs: dict[str, Tensor], device: torch.device, trained: Sequence[Tensor]
    ) -> list[Tensor]:
        """`trained` are the weights that its backward pass gives gradients."""
        call = handover.Call(inputs, set(), device, None, None, None, False, self._settings)
        local, outputs, pullback, _, place = self._run(
            self._settings, lambda: self._ignore_inputs(call)
        )
        results = [output.to(device) for output in outputs or ()]
        results = track(results, pullback, local.inputs, trained) if pullback else results
        return list(map(place, range(len(results)), results)) if place else results

    def _ignore_inputs(self, call: handover.Call) -> handover.Call:
        """Under a launcher, those of rank 0 count."""
        return replace(call, ignored=set(call.inputs)) if self._job.rank else call

    def _refuse_if_guarded(self) -> None:
        if self.is_guarded:
            raise Error(
                "this program is right only for some values of its inputs, such as a mask of one "
                "length; call the module, which checks them"
            )

    def _call(self, settings: handover.Settings, /, *args: Any, **kwargs: Any) -> Any:
        self._refuse_if_guarded()
        return super()._call(settings, *args, **kwargs)

    def _differentiate(self, tracked: tuple[str, ...], has_shards: bool) -> Program | str:
        return "this program is part of a module; call the module"

    def save(self, path: PathLike) -> None:
        self._refuse_if_guarded()
        super().save(path)

    def update_weights(self, *args: Any, **kwargs: Any) -> None:
        raise Error("this program follows the weights of its module; change them there")
