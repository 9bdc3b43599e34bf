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
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path

HERE = Path(__file__).resolve().parent
sys.path.append(str(HERE.parents[1] / "bench"))

import torch  # noqa: E402
from cases import CASES, list_trials  # noqa: E402
from probes import PROBES  # noqa: E402


def parse_arguments():
    # The probes are quick, and a failure there explains others.
    known = [*PROBES, *CASES]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help=f"CASE or CASE/TRIAL, of: {' '.join(known)}")
    parser.add_argument("--json", type=Path, default=Path("results.json"), help="for all results")
    parser.add_argument("--seconds", type=float, default=600, help="the limit for each process")
    parser.add_argument("--jobs", type=int, default=os.cpu_count(), help="processes at a time")
    parser.add_argument("--small", action="store_true", help="sizes that suit the stand-in")
    parser.add_argument("--no-checks", action="store_true", help="for cases that have passed")
    parser.add_argument("--no-timings", action="store_true")
    parser.add_argument("--sanitize", action="store_true", help="check under compute-sanitizer")
    arguments = parser.parse_args()
    trials = [f"{case}/{trial.name}" for case in CASES for trial in list_trials(case, False)]
    if unknown := set(arguments.cases) - {*known, *trials}:
        parser.error(f"there is no case {min(unknown)}")
    arguments.cases = arguments.cases or known
    return arguments


def run_worker(stage, case, folder, arguments):
    """Gives the results, with a failure if the worker hangs or crashes."""
    file = folder / f"{stage}-{case.replace('/', '-')}.json"
    file.touch()
    command = [sys.executable, HERE / "worker.py", stage, case, file]
    command += ["--small"] * arguments.small
    environment = os.environ | {"SUFFUSE_CACHE_DIR": str(folder / "cache")}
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


def list_timed(cases, failed, is_small):
    """The time of a wrong answer means nothing."""
    for chosen in cases:
        case = chosen.partition("/")[0]
        for trial in list_trials(chosen, is_small) if case in CASES else ():
            if trial.is_timed and not failed & {case, f"{case}/{trial.name}"}:
                yield f"{case}/{trial.name}"


def main():
    arguments = parse_arguments()
    gpus = [torch.cuda.get_device_name(gpu) for gpu in range(torch.cuda.device_count())]
    machine = {"gpus": gpus, "torch": torch.__version__, "python": platform.python_version()}
    print(f"PyTorch {torch.__version__} sees: {', '.join(gpus) or 'no GPU'}", flush=True)
    results = []

    def run_stage(stage, cases, folder):
        with ThreadPoolExecutor(arguments.jobs) as pool:
            jobs = [pool.submit(run_worker, stage, case, folder, arguments) for case in cases]
            for job in as_completed(jobs):
                for result in job.result():
                    results.append(result)
                    title = f"{result['case']} {result['subject']}".strip()
                    print(f"{result['status']:<8}{title}: {result['summary']}", flush=True)
                arguments.json.write_text(json.dumps(machine | {"results": results}, indent=1))

    def find_failed():
        return {each["case"] for each in results if each["status"] == "failed"}

    with tempfile.TemporaryDirectory() as scratch:
        run_stage("check", [] if arguments.no_checks else arguments.cases, Path(scratch))
        if not gpus:
            print("Timed nothing, since PyTorch sees no GPU.")
        elif not arguments.no_timings and not arguments.sanitize:
            timed = list_timed(arguments.cases, find_failed(), arguments.small)
            run_stage("time", timed, Path(scratch))
    if failed := find_failed():
        sys.exit(f"error: these cases failed: {', '.join(sorted(failed))}")
    print("All checks that ran are right.")


if __name__ == "__main__":
    main()
