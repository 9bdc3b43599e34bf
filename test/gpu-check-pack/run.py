#!/usr/bin/env python3
"""Checks Suffuse's CUDA back end on this machine, and then times it beside PyTorch."""

import argparse
import json
import os
import platform
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import torch

PACK = Path(__file__).resolve().parent
SETTINGS = json.loads((PACK / "pack.json").read_text())


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help=f"by default all: {' '.join(SETTINGS['cases'])}")
    parser.add_argument("--json", type=Path, default=Path("results.json"), help="for all results")
    parser.add_argument("--seconds", type=float, default=60, help="the limit for each case")
    parser.add_argument("--no-timings", action="store_true")
    parser.add_argument("--sanitize", action="store_true", help="check under compute-sanitizer")
    arguments = parser.parse_args()
    if unknown := set(arguments.cases) - set(SETTINGS["cases"]):
        parser.error(f"there is no case {min(unknown)}")
    if SETTINGS["python"] != sys.implementation.cache_tag:
        sys.exit(
            f"error: this pack is for {SETTINGS['python']}, not {sys.implementation.cache_tag}; "
            "write it with scripts/check-gpu --pack DIR --python PATH"
        )
    return arguments


def run_case(stage, case, folder, arguments):
    """Gives the results, with a failure if the case hangs or crashes."""
    file = folder / f"{stage}-{case}.json"
    file.touch()
    command = [sys.executable, PACK / "worker.py", stage, case, file]
    environment = dict(os.environ)
    for variable in ("PYTHONPATH", "LD_LIBRARY_PATH"):
        environment[variable] = ":".join(filter(None, [str(folder), os.environ.get(variable)]))
    if arguments.sanitize:
        command = ["compute-sanitizer", "--error-exitcode=1", "--report-api-errors=no", *command]
        # An overrun would stay inside PyTorch's cache.
        environment["PYTORCH_NO_CUDA_MEMORY_CACHING"] = "1"
    with subprocess.Popen(command, env=environment, process_group=0) as worker:
        try:
            status = worker.wait(arguments.seconds)
            problem = f"the process ended with status {status}" if status else ""
        except subprocess.TimeoutExpired:
            problem = f"no end within {arguments.seconds:g} s"
        finally:
            if worker.poll() is None:
                os.killpg(worker.pid, signal.SIGKILL)
    results = [json.loads(line) for line in file.read_text().splitlines()]
    ending = {"stage": stage, "case": case, "subject": "", "status": "failed", "summary": problem}
    return [*results, ending] if problem else results


def list_failed(results):
    return list(dict.fromkeys(each["case"] for each in results if each["status"] == "failed"))


def main():
    arguments = parse_arguments()
    gpus = [torch.cuda.get_device_name(gpu) for gpu in range(torch.cuda.device_count())]
    machine = {"gpus": gpus, "torch": torch.__version__, "python": platform.python_version()}
    print(f"PyTorch {torch.__version__} sees: {', '.join(gpus) or 'no GPU'}", flush=True)
    results = []

    def run_stage(stage, cases, folder):
        for case in cases:
            for result in run_case(stage, case, folder, arguments):
                results.append(result)
                title = f"{case} {result['subject']}".strip()
                print(f"{result['status']:<8}{title}: {result['summary']}", flush=True)
            arguments.json.write_text(json.dumps(machine | {"results": results}, indent=1) + "\n")

    cases = arguments.cases or SETTINGS["cases"]
    with tempfile.TemporaryDirectory() as scratch:
        subprocess.run(["tar", "-xzf", PACK / "runtime.tar.gz", "-C", scratch], check=True)
        run_stage("check", cases, Path(scratch))
        failed = list_failed(results)
        if not gpus:
            print("Timed nothing, since PyTorch sees no GPU.")
        elif not arguments.no_timings and not arguments.sanitize:
            # The time of a wrong answer means nothing.
            timed = [case for case in cases if case in SETTINGS["timed"] and case not in failed]
            run_stage("time", timed, Path(scratch))
    if failed:
        sys.exit(f"error: these cases failed: {', '.join(failed)}")
    print("All checks that ran are right.")


if __name__ == "__main__":
    main()
