"""The real cuDNN answers the descriptors that the runtime builds, for GPUs that are not there.

The stand-in is our own reading of the manual. Here it only plays the driver, and
test/cuda-stand-in/Witness hands cuDNN's calls to the library in PyTorch's wheels.
"""

import importlib.util
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from harness.graph import tensor_type
from harness.sweeps import slow_case
from harness.tools import invoke

# From the data sheets of the A100, the H100 and the B200: processors and their shared memory.
GPUS = {80: (108, 166912), 90: (132, 232448), 100: (148, 232448)}
ON_EACH_GPU = pytest.mark.parametrize("architecture", [slow_case(80), 90, slow_case(100)])
LOAD = """
import json, sys, types
sys.modules["suffuse"] = types.ModuleType("suffuse")
sys.modules["suffuse"].__path__ = [sys.argv[1]]
from suffuse import _runtime
bundle = open(sys.argv[2], "rb").read()
choices = _runtime.Program(_runtime.Session(1, [0], None), bundle).choices
print(json.dumps([(subject, *rest) for subject, *rest in choices if subject != "kernels"]))
"""


def describe_gpu(architecture):
    processors, shared_bytes = GPUS[architecture]
    return {
        "deviceVer": 10 * architecture,
        "deviceName": f"sm_{architecture}",
        "multiProcessorCount": processors,
        "maxSharedMemoryPerBlockOptin": shared_bytes,
        "maxSharedMemoryPerBlock": 48 * 1024,
        "reservedSharedMemoryPerBlock": 1024,
        **dict.fromkeys(["maxRegistersPerSM", "regsPerBlock"], 65536),
        **dict.fromkeys(["warpSize", "maxCtasPerSM"], 32),
        **dict.fromkeys(["cudaDeviceId", "pciDeviceId", "isTccDriver"], 0),
        **dict.fromkeys(["smClockRateKHz", "memClockRateKHz"], 2_000_000),
        "maxThreadsPerBlock": 1024,
        "maxThreadsPerSM": 2048,
        "maxBlockSize": [1024, 1024, 64],
        "maxGridSize": [2**31 - 1, 65535, 65535],
        "totalGlobalMem": 80 * 2**30,
        "l2CacheSize": 40 * 2**20,
        "memoryBusWidth": 5120,
        "supportCoopLaunch": 1,
        "driverVer": 13000,
    }


@pytest.fixture
def ask(stand_in, tmp_path):
    """Loads a program, and gives what runs each of its library calls."""
    wheels = importlib.util.find_spec("nvidia")
    roots = wheels.submodule_search_locations if wheels else []
    folders = [folder for root in roots for folder in Path(root).glob("*/lib")]
    real = [file for folder in folders for file in folder.glob("libcudnn.so.9")]
    if not real or not shutil.which("nvcc"):
        pytest.skip("this needs PyTorch's CUDA wheels, and the toolkit's stub of the driver")
    libraries, stubs = tmp_path / "libraries", tmp_path / "stubs"
    shutil.copytree(stand_in.stand_in, libraries)
    (libraries / "CudnnWitness.so").replace(libraries / "libcudnn.so.9")
    stubs.mkdir()
    toolkit = Path(shutil.which("nvcc")).resolve().parents[1]
    (stubs / "libcuda.so.1").symlink_to(next(toolkit.glob("lib*/stubs/libcuda.so")))

    def ask(ir, architecture, *flags, **settings):
        source, bundle = tmp_path / "program.mlir", tmp_path / "program.sfb"
        source.write_text(ir)
        arguments = [source, "--target", f"cuda:sm_{architecture}", "-o", bundle, *flags]
        invoke("suffuse-compile", *arguments, environment=stand_in.environment)
        environment = os.environ | stand_in.environment | settings
        environment |= {
            "SUFFUSE_CUDA_LIBRARY_DIR": str(libraries),
            "SUFFUSE_STAND_IN_ARCH": str(architecture),
            "SUFFUSE_STAND_IN_MEMORY": str(80 * 2**30),
            "SUFFUSE_WITNESS_CUDNN": str(real[0]),
            "SUFFUSE_WITNESS_DEVICE": json.dumps(describe_gpu(architecture)),
            "LD_LIBRARY_PATH": ":".join(map(str, [stubs, *folders])),
        }
        # Without PyTorch, which would load the libraries for itself.
        package = Path(importlib.util.find_spec("suffuse").origin).parent
        command = [sys.executable, "-c", LOAD, package, bundle]
        process = subprocess.run(
            command, capture_output=True, text=True, env=environment, check=False
        )
        assert process.returncode == 0, process.stderr
        choices = json.loads(process.stdout)
        assert not [choice for choice in choices if choice[2]]
        return [answer for _, answer, _ in choices]

    return ask


class Module:
    """Ops at full size, whose operands are arguments and whose values nobody computes."""

    def __init__(self, ranks=1, takes_gradients=False):
        self.takes_gradients = takes_gradients
        self.ranks, self.arguments, self.lines, self.results = ranks, [], [], {}

    def take(self, shape, dtype, layout=""):
        name = f"%in{len(self.arguments)}"
        self.arguments.append(f"{name}: {tensor_type(shape, dtype)}{layout}")
        return name, tensor_type(shape, dtype)

    def add(self, text, operands, result, differentiable):
        name = f"%out{len(self.results)}"
        self.lines.append(f"{name} = {text} : ({', '.join(t for _, t in operands)}) -> {result}")
        self.results[name] = result
        if self.takes_gradients:
            names, types = (", ".join(each) for each in zip(*differentiable, strict=True))
            vjp = f"grad.vjp({name} : {result}) by({name}) for({names} : {types})"
            self.lines.append(f"{name}_grads:{len(differentiable)} = {vjp}")
            self.results |= {f"{name}_grads#{i}": x for i, (_, x) in enumerate(differentiable)}

    def convolve(self, x, w, low, high=None, dtype="bf16", stride=1, dilation=1, has_bias=True):
        high, rank = high or low, len(low)
        sizes = zip(x[2:], w[2:], low, high, strict=True)
        y = [(n + a + b - (taps - 1) * dilation - 1) // stride + 1 for n, taps, a, b in sizes]
        operands = [self.take(shape, dtype) for shape in (x, w, *[w[:1]] * has_bias)]
        text = f"graph.conv {operands[0][0]}, {operands[1][0]}"
        text += f" bias {operands[-1][0]}" * has_bias
        text += f" stride {[stride] * rank} dilation {[dilation] * rank} pad {low} {high}"
        self.add(text, operands, tensor_type([x[0], w[0], *y], dtype), operands)

    def attend(self, query, key, dtype="bf16", mask=None, is_causal=False):
        split = ' {dist.layout = #dist.layout<@mesh, [{}, {}, {"h"}, {}]>}'
        operands = [self.take(shape, dtype, split) for shape in (query, key, key)]
        text = f"graph.attention {', '.join(name for name, _ in operands)}"
        if mask:
            operands.append(self.take(mask, dtype))
            text += f" mask {operands[-1][0]}"
        if is_causal:
            operands.append((f"%upto{len(self.results)}", tensor_type(query[2:3], "i64")))
            self.lines.append("{} = graph.iota strides [1] : {}".format(*operands[-1]))
            text += f" upto {operands[-1][0]}"
        self.add(f"{text} scale 0.125", operands, tensor_type(query, dtype), operands[:3])

    def ir(self):
        types = ", ".join(self.results.values())
        return "\n".join(
            [
                f'dist.mesh @mesh = <["h" = {self.ranks}]>',
                f"func.func @main({', '.join(self.arguments)}) -> ({types}) {{",
                *self.lines,
                f"return {', '.join(self.results)} : {types}\n}}",
            ]
        )


def assert_on_tensor_cores(answers, count):
    assert len(answers) >= count
    assert all("on tensor cores" in answer for answer in answers), answers


@ON_EACH_GPU
def test_attention_has_an_engine(ask, architecture):
    module = Module()
    module.attend((1, 24, 4608, 128), (1, 24, 4608, 128))
    module.attend((2, 8, 1001, 40), (2, 2, 77, 40), "f16", mask=(2, 1, 1, 77))
    module.attend((1, 4, 333, 64), (1, 4, 333, 64), mask=(1, 4, 333, 333), is_causal=True)
    assert_on_tensor_cores(ask(module.ir(), architecture), 3)


@ON_EACH_GPU
def test_a_turn_of_a_ring_has_an_engine(ask, architecture):
    module = Module(ranks=2)
    module.attend((1, 40, 32760, 128), (1, 40, 32760, 128))
    assert_on_tensor_cores(ask(module.ir(), architecture, "--strict"), 1)


@pytest.mark.slow
@ON_EACH_GPU
def test_attention_of_other_sizes_has_an_engine(ask, architecture):
    module = Module()
    for depth in (8, 72, 80, 160, 256):
        module.attend((2, 3, 1000, depth), (2, 3, 515, depth))
    module.attend((1, 1, 1, 64), (1, 1, 2, 64))
    module.attend((1, 2, 100, 64), (1, 2, 300, 64), is_causal=True)
    module.attend((1, 2, 300, 64), (1, 2, 100, 64), is_causal=True)
    assert_on_tensor_cores(ask(module.ir(), architecture), 8)


@ON_EACH_GPU
def test_the_convolutions_of_vaes_run_on_tensor_cores(ask, architecture):
    module = Module()
    module.convolve((1, 128, 1024, 1024), (128, 128, 3, 3), [1, 1])
    module.convolve((1, 256, 512, 512), (256, 256, 2, 2), [1, 0], [0, 1])
    module.convolve((1, 128, 512, 512), (128, 128, 3, 3), [0, 0], [1, 1], "f16", stride=2)
    module.convolve((1, 96, 4, 720, 1280), (96, 96, 3, 3, 3), [2, 1, 1], [0, 1, 1])
    module.convolve((1, 128, 256, 256), (128, 128, 3, 3), [1, 1], dtype="f32")
    assert_on_tensor_cores(ask(module.ir(), architecture, "--precision", "tf32"), 5)


@ON_EACH_GPU
def test_awkward_convolutions_have_engines_and_f32_keeps_off_tensor_cores(ask, architecture):
    for dtype in ("f32", "bf16"):
        module = Module()
        module.convolve((1, 128, 1024, 1024), (3, 128, 3, 3), [1, 1], dtype=dtype)
        module.convolve((2, 3, 41), (5, 3, 4), [2], [1], dtype, stride=2)
        module.convolve((2, 6, 13, 9), (4, 3, 3, 3), [1, 1], dtype=dtype, dilation=2)
        module.convolve((1, 8, 11, 7), (8, 1, 3, 3), [1, 1], dtype=dtype, has_bias=False)
        module.convolve((1, 3, 4, 9, 5), (5, 3, 2, 3, 3), [0, 1, 1], dtype=dtype)
        answers = ask(module.ir(), architecture)
        assert len(answers) == 5
        assert dtype != "f32" or not any("tensor cores" in answer for answer in answers)


@ON_EACH_GPU
def test_a_convolution_of_over_two_billion_elements_is_split(ask, architecture):
    module = Module()
    module.convolve((1, 128, 33, 720, 1280), (128, 128, 3, 3, 3), [1, 1, 1], has_bias=False)
    assert_on_tensor_cores(ask(module.ir(), architecture), 2)


@ON_EACH_GPU
def test_the_gradient_of_attention_has_an_engine(ask, architecture):
    module = Module(takes_gradients=True)
    module.attend((1, 24, 4608, 128), (1, 24, 4608, 128))
    module.attend((2, 8, 1001, 40), (2, 2, 77, 40), "f16")
    module.attend((1, 4, 333, 64), (1, 4, 333, 64), is_causal=True)
    assert_on_tensor_cores(ask(module.ir(), architecture), 6)


@ON_EACH_GPU
def test_the_gradients_of_convolutions_have_engines(ask, architecture):
    module = Module(takes_gradients=True)
    module.convolve((1, 128, 256, 256), (128, 128, 3, 3), [1, 1])
    module.convolve((1, 96, 4, 90, 160), (96, 96, 3, 3, 3), [2, 1, 1], [0, 1, 1])
    module.convolve((1, 128, 128, 128), (128, 128, 3, 3), [0, 0], [1, 1], "f16", stride=2)
    assert_on_tensor_cores(ask(module.ir(), architecture), 8)
    module = Module(takes_gradients=True)
    module.convolve((2, 6, 13, 9), (4, 3, 3, 3), [1, 1], dtype="f32", dilation=2)
    module.convolve((2, 3, 41), (5, 3, 4), [2], [1], "f32", stride=2)
    assert not any("tensor cores" in answer for answer in ask(module.ir(), architecture))


def test_tuning_has_cudnn_take_the_addresses_of_each_engine(ask):
    module = Module()
    module.convolve((1, 16, 32, 32), (16, 16, 3, 3), [1, 1])
    assert len(ask(module.ir(), 90, SUFFUSE_CUDA_TUNE="1")) == 1
