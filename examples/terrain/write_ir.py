#!/usr/bin/env python3
"""Writes the terrain sampler as Suffuse IR, for a field of any even size.

The network mirrors model.py and names its weights as that module's state dictionary does.
"""

import argparse
import sys
from pathlib import Path

from settings import (
    COARSE,
    DILATIONS,
    EMBEDDING,
    FINE,
    GROUPS,
    NORM_EPS,
    RHO,
    SIGMA_DATA,
    SIGMA_MAX,
    SIGMA_MIN,
    STEPS,
)

# The channels of each kind of activation, which is also the name of its type in the IR.
CHANNELS = {"field": 1, "fine": FINE, "merged": 2 * FINE, "coarse": COARSE, "narrowed": FINE}
HALF_RESOLUTION = ("coarse", "narrowed")

START = f"""\
  %times = sampler.timesteps #edm steps {STEPS}
  %t0 = sampler.first_time %times : !time
  %drawn = sampler.init_latents #edm, %t0 : !time -> !field
  // The only word on layout: the compiler works out the rest from it.
  %latents = dist.constrain %drawn : !field to #rows"""

LOOP = """\
  %elevation = sampler.loop #edm, #sampler.heun<alpha = 1.0> over %times from %latents
      predicts x0 : !field {
  ^bb0(%x: !field, %t: !time):
    %clean = func.call @denoise(%x, %t) : (!field, !time) -> !field
    sampler.yield %clean : !field
  }
  return %elevation : !field"""

ENTRIES = {
    "sampler": f"""\
// Draws noise, split by rows, and turns it into terrain with Heun's method.
func.func @main() -> (!field {{graph.name = "elevation"}}) {{
{START}
{LOOP}
}}""",
    "latents": f"""\
// Draws the noise that the sampler starts from.
func.func @main() -> (!field {{graph.name = "latents"}}) {{
{START}
  return %latents : !field
}}""",
    "solver": f"""\
// Turns given noise into terrain with Heun's method.
func.func @main(%latents: !field {{dist.layout = #rows}})
    -> (!field {{graph.name = "elevation"}}) {{
  %times = sampler.timesteps #edm steps {STEPS}
{LOOP}
}}""",
    "denoiser": """\
// Evaluates the denoiser once.
func.func @main(%x: !field {dist.layout = #rows}, %t: !time) -> (!field {graph.name = "clean"}) {
  %clean = func.call @denoise(%x, %t) : (!field, !time) -> !field
  return %clean : !field
}""",
}

DENOISE = f"""\
// Predicts the clean field: EDM's preconditioning around the network.
func.func private @denoise(%x: !field, %t: !time) -> !field {{
  %sigma_data = arith.constant dense<{SIGMA_DATA}> : !time
  %data_variance = arith.mulf %sigma_data, %sigma_data : !time
  %noise_variance = arith.mulf %t, %t : !time
  %variance = arith.addf %data_variance, %noise_variance : !time
  %c_in = math.rsqrt %variance : !time
  %c_skip = arith.divf %data_variance, %variance : !time
  %sigmas = arith.mulf %t, %sigma_data : !time
  %c_out = arith.mulf %sigmas, %c_in : !time
  %quarter = arith.constant dense<0.25> : !time
  %log_t = math.log %t : !time
  %c_noise = arith.mulf %log_t, %quarter : !time

  %input = func.call @times(%x, %c_in) : (!field, !time) -> !field
  %output = func.call @network(%input, %c_noise) : (!field, !time) -> !field
  %kept = func.call @times(%x, %c_skip) : (!field, !time) -> !field
  %correction = func.call @times(%output, %c_out) : (!field, !time) -> !field
  %clean = arith.addf %kept, %correction : !field
  return %clean : !field
}}"""

TIMES = """\
func.func private @times(%x: !field, %factor: !time) -> !field {
  %factors = graph.broadcast %factor dims [0] : !time -> !field
  %product = arith.mulf %x, %factors : !field
  return %product : !field
}"""


def tensor(*shape: int) -> str:
    return f"tensor<{'x'.join(map(str, shape))}xf32>"


def preamble(height: int, width: int) -> str:
    types = "\n".join(
        f"!{kind} = {tensor(1, channels, height // 2, width // 2)}"
        if kind in HALF_RESOLUTION
        else f"!{kind} = {tensor(1, channels, height, width)}"
        for kind, channels in CHANNELS.items()
    )
    return f"""\
// A diffusion model of terrain on a field of {height} x {width}. Written by write_ir.py.

!time = {tensor(1)}
!embedding = {tensor(1, EMBEDDING)}
{types}

#edm = #sampler.edm<sigma_min = {SIGMA_MIN}, sigma_max = {SIGMA_MAX}, rho = {RHO}, \
sigma_data = {SIGMA_DATA}>
#rows = #dist.layout<@mesh, [{{}}, {{}}, {{"h"}}, {{}}]>

dist.mesh @mesh = <["h" = 2]>"""


def parameters(layer: str, value: str, *shape: int) -> str:
    """Loads the weight, of that shape, and the bias of `layer` as %value_w and %value_b."""
    return f"""\
  %{value}_w = graph.weight "{layer}.weight" : {tensor(*shape)}
  %{value}_b = graph.weight "{layer}.bias" : {tensor(shape[0])}"""


def conv(
    layer: str, value: str, x: str, source: str, target: str, size: int = 3, dilation: int = 1
) -> str:
    """Defines %value as a convolution from an activation of kind `source` to one of `target`."""
    shape = (CHANNELS[target], CHANNELS[source], size, size)
    pad = dilation * (size // 2)
    window = ""
    if target in HALF_RESOLUTION and source not in HALF_RESOLUTION:
        window += " stride [2, 2]"
    if dilation > 1:
        window += f" dilation [{dilation}, {dilation}]"
    if pad:
        window += f" pad [{pad}, {pad}] [{pad}, {pad}]"
    return f"""\
{parameters(layer, value, *shape)}
  %{value} = graph.conv %{x}, %{value}_w bias %{value}_b{window}
      : (!{source}, {tensor(*shape)}, {tensor(shape[0])}) -> !{target}"""


def linear(layer: str, value: str, x: str, inputs: int, outputs: int) -> str:
    """Defines %value by a call to the function that `linear_function` writes."""
    return f"""\
{parameters(layer, value, outputs, inputs)}
  %{value} = func.call @linear_{inputs}_to_{outputs}(%{x}, %{value}_w, %{value}_b)
      : ({tensor(1, inputs)}, {tensor(outputs, inputs)}, {tensor(outputs)}) -> {tensor(1, outputs)}\
"""


def linear_function(inputs: int, outputs: int) -> str:
    x, y = tensor(1, inputs), tensor(1, outputs)
    weight, transposed, bias = tensor(outputs, inputs), tensor(inputs, outputs), tensor(outputs)
    return f"""\
func.func private @linear_{inputs}_to_{outputs}(%x: {x}, %weight: {weight},
    %bias: {bias}) -> {y} {{
  %transposed = graph.transpose %weight dims [1, 0] : {weight} -> {transposed}
  %product = graph.matmul %x, %transposed : ({x}, {transposed}) -> {y}
  %offset = graph.broadcast %bias dims [1] : {bias} -> {y}
  %y = arith.addf %product, %offset : {y}
  return %y : {y}
}}"""


def silu(x: str, kind: str) -> str:
    """Defines %silu."""
    return f"""\
  %one = arith.constant dense<1.0> : !{kind}
  %negated = arith.negf %{x} : !{kind}
  %exp = math.exp %negated : !{kind}
  %divisor = arith.addf %one, %exp : !{kind}
  %silu = arith.divf %{x}, %divisor : !{kind}"""


def activate_function(kind: str) -> str:
    row = tensor(1, CHANNELS[kind])
    return f"""\
// Group norm, a scale and a shift for each channel, and SiLU.
func.func private @activate_{kind}(%x: !{kind}, %scale: {row}, %shift: {row})
    -> !{kind} {{
  %normed = graph.norm group {GROUPS} %x eps {NORM_EPS:.1e} : (!{kind}) -> !{kind}
  %scales = graph.broadcast %scale dims [0, 1] : {row} -> !{kind}
  %shifts = graph.broadcast %shift dims [0, 1] : {row} -> !{kind}
  %scaled = arith.mulf %normed, %scales : !{kind}
  %modulated = arith.addf %scaled, %shifts : !{kind}
{silu("modulated", kind)}
  return %silu : !{kind}
}}"""


def block_function(layer: str, source: str, target: str, dilation: int = 1) -> str:
    row = tensor(1, CHANNELS[source])
    return f"""\
func.func private @{layer}(%x: !{source}, %embedding: !embedding) -> !{target} {{
{linear(f"{layer}.scale", "scale", "embedding", EMBEDDING, CHANNELS[source])}
{linear(f"{layer}.shift", "shift", "embedding", EMBEDDING, CHANNELS[source])}
  %active = func.call @activate_{source}(%x, %scale, %shift)
      : (!{source}, {row}, {row}) -> !{source}
{conv(f"{layer}.conv", "conv", "active", source, target, dilation=dilation)}
  return %conv : !{target}
}}"""


def embed_function() -> str:
    return f"""\
// Turns the noise level into the features that modulate every block.
func.func private @embed(%c_noise: !time) -> !embedding {{
  %level = graph.reshape %c_noise : !time -> {tensor(1, 1)}
{linear("phase", "phases", "level", 1, EMBEDDING)}
  %waves = math.cos %phases : !embedding
{linear("embed", "mixed", "waves", EMBEDDING, EMBEDDING)}
{silu("mixed", "embedding")}
  return %silu : !embedding
}}"""


def network_function() -> str:
    residuals = "\n".join(
        f"""\
  %branch{i} = func.call @middle.{i}(%coarse{i}, %embedding) : (!coarse, !embedding) -> !coarse
  %coarse{i + 1} = arith.addf %coarse{i}, %branch{i} : !coarse"""
        for i in range(len(DILATIONS))
    )
    return f"""\
// A U-Net of two levels.
func.func private @network(%x: !field, %c_noise: !time) -> !field {{
  %embedding = func.call @embed(%c_noise) : (!time) -> !embedding
{conv("stem", "skip", "x", "field", "fine")}

  // At half resolution, residual blocks with dilations {", ".join(map(str, DILATIONS))}.
  %coarse0 = func.call @down(%skip, %embedding) : (!fine, !embedding) -> !coarse
{residuals}

  // Back to full resolution, beside the skip connection.
{conv("narrow", "narrowed", f"coarse{len(DILATIONS)}", "coarse", "narrowed", size=1)}
  %enlarged = graph.resize nearest %narrowed : !narrowed -> !fine
  %merged = graph.concat %enlarged, %skip dim 1 : (!fine, !fine) -> !merged
  %features = func.call @up(%merged, %embedding) : (!merged, !embedding) -> !fine
  %output = func.call @head(%features, %embedding) : (!fine, !embedding) -> !field
  return %output : !field
}}"""


def denoiser_functions() -> list[str]:
    normed = ("fine", "coarse", "merged")
    widths = sorted({EMBEDDING, *(CHANNELS[kind] for kind in normed)})
    return [
        DENOISE,
        network_function(),
        embed_function(),
        "// The blocks: each activates its input, as the noise level asks, and convolves it.",
        block_function("down", "fine", "coarse"),
        *(block_function(f"middle.{i}", "coarse", "coarse", d) for i, d in enumerate(DILATIONS)),
        block_function("up", "merged", "fine"),
        block_function("head", "fine", "field"),
        *(activate_function(kind) for kind in normed),
        linear_function(1, EMBEDDING),
        *(linear_function(EMBEDDING, width) for width in widths),
        TIMES,
    ]


def write_ir(height: int = 720, width: int = 1440, entry: str = "sampler") -> str:
    """Returns a module whose @main is one of ENTRIES."""
    for name, size in (("height", height), ("width", width)):
        if size < 2 or size % 2:
            raise ValueError(f"the {name} must be even and positive, but is {size}")
    functions = [] if entry == "latents" else denoiser_functions()
    return "\n\n".join([preamble(height, width), ENTRIES[entry], *functions]) + "\n"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--height", type=int, default=720)
    parser.add_argument("--width", type=int, default=1440)
    parser.add_argument(
        "--entry",
        choices=ENTRIES,
        default="sampler",
        help="what @main does: the whole sampler (default), only draw its initial latents, "
        "solve from latents given as an input, or evaluate the denoiser on x and t",
    )
    parser.add_argument("-o", "--output", type=Path, help="default: standard output")
    arguments = parser.parse_args()
    try:
        text = write_ir(arguments.height, arguments.width, arguments.entry)
    except ValueError as error:
        parser.error(str(error))
    if arguments.output:
        arguments.output.write_text(text)
    else:
        sys.stdout.write(text)


if __name__ == "__main__":
    main()
