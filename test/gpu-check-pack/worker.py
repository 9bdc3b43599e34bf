"""worker.py STAGE CASE FILE: checks or times one case, and adds a line of JSON for each result."""

import functools
import json
import sys
from pathlib import Path

import torch
from cases import list_trials
from probes import PROBES, SkippedError
from trials import DEVICE, SETTINGS, prepare_checks, prepare_timings

STAGE, CASE, FILE = sys.argv[1:]


def record(subject, status, findings):
    result = {"stage": STAGE, "case": CASE, "subject": subject, "status": status, **findings}
    with Path(FILE).open("a") as file:
        print(json.dumps(result), file=file)


def attempt(subject, find):
    """Gives nothing if that fails, which is then on record."""
    try:
        return find()
    except SkippedError as reason:
        record(subject, "skipped", {"summary": str(reason)})
    except Exception as error:
        record(subject, "failed", {"summary": f"{type(error).__name__}: {error}"[:2000]})
    return None


def report(subject, find):
    if findings := attempt(subject, find):
        record(subject, "ok", findings)


def check_trials(trials):
    for trial in trials:
        if check := attempt(trial.name, functools.partial(prepare_checks, CASE, trial)):
            for ranks in trial.ranks:
                report(f"{trial.name} on {ranks}", functools.partial(check, ranks))


def time_trials(trials):
    torch.backends.cudnn.benchmark = True
    for trial in trials:
        timings = attempt(trial.name, functools.partial(prepare_timings, CASE, trial))
        for contender, measure in (timings or {}).items():
            report(f"{trial.name}, {contender}", measure)


def main():
    torch.set_grad_enabled(False)
    if CASE in PROBES:
        report("", lambda: {"summary": PROBES[CASE]()})
    elif STAGE == "check":
        check_trials(list_trials(CASE, SETTINGS["is_small"]))
    elif DEVICE == "cuda":
        time_trials(trial for trial in list_trials(CASE, SETTINGS["is_small"]) if trial.is_timed)


if __name__ == "__main__":
    main()
