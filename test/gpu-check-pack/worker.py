"""Checks or times one case, and adds a line of JSON to a file for each result."""

import argparse
import functools
import json
import sys
import traceback
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parents[2] / "bench"))

import torch
from cases import list_trials
from checking import prepare_checks
from probes import PROBES, SkippedError
from racing import race
from turns import Turns

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("stage", choices=["check", "time"])
parser.add_argument("case")
parser.add_argument("file", type=Path)
parser.add_argument("--small", action="store_true")
ARGUMENTS = parser.parse_args()


def record(case, subject, status, findings):
    result = {"stage": ARGUMENTS.stage, "case": case, "subject": subject, "status": status}
    with ARGUMENTS.file.open("a") as file:
        print(json.dumps(result | findings), file=file)


def attempt(case, subject, find):
    """Gives nothing if that fails, which is then on record."""
    try:
        return find()
    except (SkippedError, ModuleNotFoundError) as reason:
        record(case, subject, "skipped", {"summary": str(reason)})
    except Exception as error:
        summary = f"{type(error).__name__}: {error}"[:2000]
        record(case, subject, "failed", {"summary": summary, "trace": traceback.format_exc()})
    return None


def report(case, subject, find):
    if findings := attempt(case, subject, find):
        record(case, subject, "ok", findings)


def main():
    torch.set_grad_enabled(False)
    case, turns = ARGUMENTS.case.partition("/")[0], Turns(ARGUMENTS.file.with_name("turns"))
    if case in PROBES:
        report(case, "", lambda: {"summary": PROBES[case]()})
        return
    for trial in list_trials(ARGUMENTS.case, ARGUMENTS.small):
        name = f"{case}/{trial.name}"
        if ARGUMENTS.stage == "time":
            report(name, "", functools.partial(race, trial, turns))
        elif check := attempt(name, "", functools.partial(prepare_checks, trial, turns)):
            for ranks in trial.ranks:
                report(name, f"on {ranks}", functools.partial(check, ranks))


if __name__ == "__main__":
    main()
