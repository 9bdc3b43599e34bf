"""Compiles the programs of one call, so that together they fit a rank's memory."""

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from torch import Tensor, nn

from suffuse.errors import CompileError, Error
from suffuse.parallel.shared import Shared
from suffuse.placement.options import Options
from suffuse.support.deferred import Deferred
from suffuse.weights.deferring import find_stored_dtype
from suffuse.weights.quantized import FORMATS
from suffuse.weights.values import find_parameters


class Request(NamedTuple):
    text: str
    options: Options


def choose_quantized(options: Options, module: nn.Module, weights: Mapping[str, Tensor]) -> Options:
    """What a checkpoint has in 8 bits stays so, unless the options say otherwise."""
    names = find_parameters(module, weights)
    if options.quantize:
        return options.quantizing(names)
    deferred = {name: x for name in names if isinstance(x := weights[name], Deferred)}
    stored = {name: find_stored_dtype(x.origin.stored) for name, x in deferred.items()}
    counts = Counter(stored.values())
    form = max(FORMATS, key=lambda each: counts[FORMATS[each]])
    kept = [name for name, dtype in stored.items() if dtype == FORMATS[form]]
    return options._replace(quantize=form).quantizing(kept)


def fit(shared: Shared, requests: Sequence[Request], limit: int | None) -> Sequence[Request]:
    """Gives each its share of `limit`, if they exceed that without one."""
    is_given = shared.settings.memory_limit is not None
    if limit is None or not requests:
        return requests
    peaks = [1]
    if len(requests) > 1 or not is_given:
        peaks = [max(json.loads(shared.compile(*x)[1])["peak_bytes"]) for x in requests]
        if sum(peaks) <= limit:
            return requests
    limited = [
        Request(text, options._replace(memory_limit=max(limit * peak // sum(peaks), 1)))
        for (text, options), peak in zip(requests, peaks, strict=True)
    ]
    try:
        for request in limited:
            shared.compile(*request)
    except CompileError as error:
        notes = [str(error)]
        if len(requests) > 1:
            notes.append(
                f"That is one program's share of {limit} bytes, for {len(requests)} programs."
            )
        if not is_given:
            notes.append(
                "The limit comes from the memory that is free; memory_limit= sets another."
            )
        raise (error if len(notes) == 1 else Error("\n".join(notes))) from None
    return limited
