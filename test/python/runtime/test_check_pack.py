"""A rehearsal of the pack for a GPU machine, on the stand-in and at small sizes."""

import json
import os
import subprocess
import sys

import pytest

from harness.tools import ROOT

SCRIPTS = ROOT / "test" / "gpu-check-pack"


@pytest.fixture
def run(stand_in, tmp_path):
    def run(script, *arguments, **settings):
        """Gives the process, and each result by its case and subject."""
        file = tmp_path / "results.json"
        process = subprocess.run(
            [sys.executable, script, "--small", "--jobs=1", "--json", file, *arguments],
            capture_output=True,
            text=True,
            env=os.environ | stand_in.environment | settings,
            check=False,
        )
        results = json.loads(file.read_text())["results"]
        return process, {(each["case"], each["subject"]): each for each in results}

    return run


def find_others(results):
    return {case: each["status"] for (case, _), each in results.items() if each["status"] != "ok"}


def test_a_quick_share_is_checked_and_nothing_is_timed_on_the_stand_in(run):
    process, results = run(
        SCRIPTS / "run.py", "nccl", "tensors", "attention/depth_512", "flux/blocks"
    )
    assert find_others(results) == {"tensors": "skipped"}, process.stdout
    assert len(results) == 5
    assert "Timed nothing" in process.stdout
    assert process.returncode == 0


@pytest.mark.slow
def test_the_pack_checks_exactness_and_fp8(run):
    process, results = run(SCRIPTS / "run.py", "exact/convolution", "large_weights/fp8_products")
    assert find_others(results) == {}, process.stdout
    assert len(results) == 5


@pytest.mark.slow
def test_the_pack_checks_branches_and_int8(run):
    process, results = run(SCRIPTS / "run.py", "branches", "large_weights/int8_products")
    assert find_others(results) == {}, process.stdout
    assert {case for case, _ in results} >= {"branches/reusing", "large_weights/int8_products"}


@pytest.mark.slow
def test_a_fallback_and_a_hang_are_failures(run):
    process, results = run(SCRIPTS / "run.py", "attention/whole", SUFFUSE_STAND_IN_CUDNN="90000")
    assert "fell back" in results["attention/whole", "on 1"]["summary"]
    assert process.stderr.endswith("error: these cases failed: attention/whole\n")
    _, results = run(SCRIPTS / "run.py", "--seconds=0.1", "wan")
    assert results["wan", ""]["summary"] == "no end within 0.1 s"


@pytest.mark.slow
def test_the_written_pack_checks_every_case(run, tmp_path):
    subprocess.run([sys.executable, SCRIPTS / "write.py", tmp_path / "written"], check=True)
    pack = (tmp_path / "written").rename(tmp_path / "moved")
    process, results = run(pack / "run")
    assert find_others(results) == dict.fromkeys(["cubin", "tensors", "expandable"], "skipped"), (
        process.stdout
    )
    assert ("diffusers/decoder", "on 2") in results
