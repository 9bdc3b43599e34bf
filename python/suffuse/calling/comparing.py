"""Tells a data-parallel script from one whose processes only draw different noise.

Of an input that is not split, only rank 0's counts. But under torchrun each process often has a
batch of its own, and all but one would be dropped in silence. So the processes compare them.
"""

import json
import warnings

from torch import Tensor

from suffuse import _runtime
from suffuse.calling.handover import Call
from suffuse.distributed.jobs import GlooJob, Job
from suffuse.distributed.launchers import has_group
from suffuse.errors import Error
from suffuse.importer import find_caller
from suffuse.support.meta import has_values
from suffuse.support.tensors import as_bytes

_FIX = (
    "For data parallelism, pass as mesh= a sub-mesh whose processes have the same batch, as in "
    "device_mesh['domain'], or {} for one rank in each process. If they only draw different noise, "
    "seed them alike"
)


def _must_agree(call: Call, tensor: Tensor, has_gradients: bool) -> bool:
    """Only a script that has a process group can average gradients, or wrap a module in DDP."""
    kind = call.settings.kind
    is_prompt = kind == "pipeline" and not (tensor.is_floating_point() or tensor.is_complex())
    return is_prompt or (has_group() and (has_gradients or kind == "module"))


def compare_inputs(job: Job, call: Call, has_gradients: bool) -> None:
    """Refuses those that must agree, and warns once of any others."""
    if job.size == 1 or not (isinstance(job, GlooJob) or has_group()):
        return
    settings = call.settings
    own = {
        name: _runtime.hash_bytes(as_bytes(tensor).cpu())
        for name, tensor in call.inputs.items()
        if settings.compares_inputs
        and settings.inputs.get(name) == "root"
        and has_values(tensor)
        and (not job.has_warned_of_inputs or _must_agree(call, tensor, has_gradients))
    }
    notes = job.all_gather("compare their inputs", json.dumps(own), settings.timeout)
    roots, *others = map(json.loads, notes)
    for name in (each for each in roots if each in own):
        ranks = [r for r, x in enumerate(others, 1) if x.get(name, roots[name]) != roots[name]]
        if not ranks:
            continue
        subject = "gradients of a result" if name.startswith("cotangent") else f"values of '{name}'"
        problem = (
            f"rank {ranks[0]} and rank 0 pass different {subject}, but the ranks of a mesh share "
            "the work on one input"
        )
        fix = _FIX + ", or call program.using(inputs='root')" * (settings.kind == "program")
        if _must_agree(call, call.inputs[name], has_gradients):
            raise Error(f"{problem}, and only rank 0's would count. {fix}")
        if job.rank == 0 and not job.has_warned_of_inputs:
            caller, message = find_caller(), f"{problem}, so only rank 0's counts. {fix}"
            warnings.warn_explicit(message, UserWarning, caller.file, caller.line)
        job.has_warned_of_inputs = True
