"""Draws fields of terrain side by side."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from matplotlib import colormaps
from matplotlib.colors import LightSource
from matplotlib.figure import Figure
from torch import Tensor

from settings import SIGMA_DATA


def draw(path: Path, fields: Mapping[str, Tensor], losses: Sequence[float] = ()) -> None:
    """`fields` are [H, W], by their titles. What is NaN stays blank."""
    count = len(fields) + bool(losses)
    figure = Figure((3 * count, 3.2), 90, layout="constrained")
    panels = list(figure.subplots(1, count, squeeze=False)[0])
    if losses:
        curve = panels.pop(0)
        curve.plot(losses, linewidth=0.6)
        curve.set(title="loss", xlabel="step")
    limits: dict[str, Any] = {"vmin": -3 * SIGMA_DATA, "vmax": 3 * SIGMA_DATA}
    for panel, (title, field) in zip(panels, fields.items(), strict=True):
        heights = field.detach().numpy()
        if field.isnan().any():
            panel.imshow(heights, "gist_earth", interpolation="nearest", **limits)
        else:
            panel.imshow(
                LightSource().shade(heights, colormaps["gist_earth"], blend_mode="soft", **limits)
            )
        panel.set(title=title, xticks=[], yticks=[])
    figure.savefig(path)
