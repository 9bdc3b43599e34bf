"""A rehearsal of the pack for a GPU machine, on the stand-in and at small sizes."""

import json
import os
import subprocess
import sys

import pytest

from harness.tools import ROOT


@pytest.fixture(scope="module")
def pack(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pack")
    script = ROOT / "test" / "gpu-check-pack" / "write.py"
    subprocess.run(
        [sys.executable, script, "--small", "--architectures=90", folder / "written"], check=True
    )
    return (folder / "written").rename(folder / "moved")


def test_the_pack_checks_every_case_and_times_nothing_on_the_stand_in(pack, stand_in):
    def run(*arguments):
        command = [sys.executable, pack / "run", "--json", pack / "results.json", *arguments]
        environment = os.environ | stand_in.environment
        process = subprocess.run(
            command, capture_output=True, text=True, env=environment, check=False
        )
        results = json.loads((pack / "results.json").read_text())["results"]
        return process, {(each["case"], each["subject"]): each for each in results}

    process, results = run("--seconds=200")
    # The stand-in loads no cubin, and PyTorch has no tensors on it.
    others = {case: each["status"] for (case, _), each in results.items() if each["status"] != "ok"}
    assert others == {"cubin": "failed", "tensors": "skipped", "expandable": "skipped"}, (
        process.stdout
    )
    assert process.stderr.endswith("error: these cases failed: cubin\n")
    assert {case for case, _ in results} == set(
        json.loads((pack / "pack.json").read_text())["cases"]
    )
    assert "Timed nothing" in process.stdout

    bundles = pack / "bundles"
    (bundles / "rings-plain-3-sm_90.sfb").replace(bundles / "rings-causal-3-sm_90.sfb")
    process, results = run("rings")
    assert "result 0 is off" in results["rings", "causal on 3"]["summary"]
    assert results["rings", "padding on 3"]["status"] == "ok"
    assert process.returncode == 1

    _, results = run("--seconds=0.1", "wan")
    assert results["wan", ""]["summary"] == "no end within 0.1 s"
