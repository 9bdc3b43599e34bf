"""The terrain examples that take gradients, at a small size."""

import pytest
import torch
from matplotlib.image import imread

import reconstruct
import train
from harness.compare import assert_near

pytestmark = pytest.mark.filterwarnings("error::suffuse.FallbackWarning")


def test_training_on_split_rows_follows_pytorch(tmp_path):
    found = []
    for ranks in 3, 0:
        torch.manual_seed(0)
        found.append(
            train.train(6, 32, ranks, tmp_path / "weights.safetensors", tmp_path / "loss.png")
        )
    # Under autocast, each rounds to bf16 in its own places.
    assert_near(*map(torch.tensor, found), 2.0**-7)
    assert imread(tmp_path / "loss.png").std() > 0.1


def test_a_reconstruction_is_near_what_was_not_seen(tmp_path, monkeypatch, capsys):
    picture = tmp_path / "reconstruction.png"
    options = [
        "--size",
        "48",
        "--share",
        "0.1",
        "--steps",
        "24",
        "--ranks",
        "3",
        "-o",
        str(picture),
    ]
    monkeypatch.setattr("sys.argv", ["reconstruct.py", *options])
    reconstruct.main()
    # A sample that ignored the points would be off by 1.4.
    assert float(capsys.readouterr().out.partition("error is ")[2].split()[0]) < 0.5
    assert imread(picture).std() > 0.1
