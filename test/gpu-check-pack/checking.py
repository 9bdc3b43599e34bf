"""Checks a trial against PyTorch in float64."""

import copy
import functools

import torch


class WrongError(Exception):
    pass


def list_tensors(results):
    return results if isinstance(results, tuple) else (results,)


def measure_errors(results, references):
    """For each result, its largest error as a share of its largest value."""
    return [
        float((got.double() - want).abs().max() / want.abs().max())
        for got, want in zip(list_tensors(results), list_tensors(references), strict=True)
    ]


def prepare_checks(trial, turns):
    """Gives a function that checks the trial on some number of ranks."""
    with turns.with_most_memory():
        module, inputs = trial.build()
        references = copy.deepcopy(module).double()(*(x.double() for x in inputs))
        theirs = measure_errors(trial.run_in_pytorch(module, inputs), references)
    # TF32 has the digits of f16.
    rounding = torch.finfo(torch.float16 if "precision" in trial.options else trial.dtype).eps

    @functools.cache
    def run_first_example_alone():
        alone = tuple(x[:1] for x in inputs)
        return list_tensors(trial.compile(module, alone)(*alone))

    earlier = []

    def check_exactness(results):
        if not all(map(torch.equal, (x[:1] for x in results), run_first_example_alone())):
            raise WrongError("the first example has other bits than it has alone")
        earlier.append(results)
        if not all(map(torch.equal, results, earlier[0])):
            raise WrongError("it has other bits than on the first mesh")

    def check(ranks):
        program = trial.compile(module, inputs, ranks)
        # The first call runs directly, the second is captured, and the third is replayed.
        first, *later = (list_tensors(program(*inputs)) for _ in range(3))
        ours = measure_errors(first, references)
        for index, (error, eager) in enumerate(zip(ours, theirs, strict=True)):
            if not error <= 2 * eager + max(rounding, 1e-5):
                raise WrongError(
                    f"result {index} is off by {error:.1e}, and eager's by {eager:.1e}"
                )
        for results in later:
            if trial.is_repeatable and not all(map(torch.equal, first, results)):
                raise WrongError("a later call gave other bits")
            if max(measure_errors(results, references)) > 2 * max(ours) + rounding:
                raise WrongError("a later call gave other values")
        if trial.options.get("exact"):
            check_exactness(first)
        # The kernels' own entry has a probe to itself.
        choices = [choice for choice in program.choices() if choice["subject"] != "kernels"]
        for choice in choices:
            if choice["problem"]:
                raise WrongError(f"{choice['subject']} fell back: {choice['problem']}")
        return {
            "summary": f"within {max(ours):.1e}; eager within {max(theirs):.1e}",
            "errors": ours,
            "eager_errors": theirs,
            "choices": choices,
        }

    return check
