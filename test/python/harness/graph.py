"""A builder that writes each op as IR and, beside it, works out its result in PyTorch.

References are float64 whatever the element type. Only inputs and explicit casts are rounded.
"""

import re
from dataclasses import dataclass, replace

import torch
import torch.nn.functional as F

DTYPES = {
    "f32": torch.float32,
    "f64": torch.float64,
    "bf16": torch.bfloat16,
    "f16": torch.float16,
    "i32": torch.int32,
    "i64": torch.int64,
    "i1": torch.bool,
}
REDUCTIONS = {"sum": torch.sum, "mean": torch.mean, "max": torch.amax, "min": torch.amin}


def tensor_type(shape, dtype="f32"):
    return f"tensor<{'x'.join([*map(str, shape), dtype])}>"


def layout(dims, root=""):
    """`dims` has a word for each dimension: "." or its one-letter axes, as in ". yx .".

    A word may go on to spell out its shards, as in "x=[0:2,5:7],[],[2:5]".
    """

    def split(word):
        axes, _, shards = word.strip(".").partition("=")
        names = ", ".join(f'"{axis}"' for axis in axes)
        return f"{{{names}: {shards}}}" if shards else f"{{{names}}}"

    held = f", root = {split(root)}" if root else ""
    return f"#dist.layout<@mesh, [{', '.join(map(split, dims.split()))}]{held}>"


def on_one_rank(ir):
    """The same program with axes of size 1, which have no use for a rank list or for intervals."""
    ir = re.sub(r'(?<="): \[[^}]*', "", ir)
    mesh, rest = ir.split("\n", 1)
    return re.sub(r"= \d+", "= 1", re.sub(r", ranks = [^>]*", "", mesh)) + "\n" + rest


def _placed(dims, root):
    return "" if dims is None else f" {{dist.layout = {layout(dims, root)}}}"


def _widened(data):
    return data.double() if data.is_floating_point() else data


def _types(values):
    return f"({', '.join(value.type for value in values)})"


@dataclass
class Value:
    name: str
    dtype: str
    data: torch.Tensor
    # The attribute that it has as a result.
    placement: str = ""

    @property
    def shape(self):
        return tuple(self.data.shape)

    @property
    def type(self):
        return tensor_type(self.shape, self.dtype)

    def pinned(self, dims, root=""):
        """As a result that must have this layout."""
        return replace(self, placement=_placed(dims, root))

    def __str__(self):
        return f"%{self.name}"


class Graph:
    def __init__(self, seed=0, ranks=None, **mesh):
        self.mesh = mesh
        self.ranks = ranks
        self.inputs = {}
        self.weights = {}
        self.values = []
        # The float inputs and weights, once `track` is called.
        self.leaves = None
        self._arguments = []
        self._lines = []
        self._generator = torch.Generator().manual_seed(seed)

    def ir(self, *results):
        axes = ", ".join(f'"{axis}" = {size}' for axis, size in self.mesh.items())
        ranks = f", ranks = {self.ranks}" if self.ranks else ""
        declared = ", ".join(result.type + result.placement for result in results)
        lines = [
            f"dist.mesh @mesh = <[{axes}]{ranks}>",
            f"func.func @main({', '.join(self._arguments)}) -> ({declared}) {{",
            *self._lines,
            f"  return {', '.join(map(str, results))} : {_types(results)[1:-1]}",
            "}\n",
        ]
        return "\n".join(lines)

    def mapped_ir(self, results, count, batch_size, ranks):
        """The same for each of `count` examples of the float inputs, on one more axis."""
        stacked = [x for x in self.values if x.name in self.inputs and x.dtype[0] == "f"]
        shared = [x for x in self.values if x.name in self.inputs and x.dtype[0] != "f"]
        batches = [tensor_type((count, *x.shape), x.dtype) for x in stacked]
        declared = ", ".join(tensor_type((count, *x.shape), x.dtype) for x in results)
        arguments = [f"%all_{x.name}: {batch}" for x, batch in zip(stacked, batches, strict=True)]
        arguments += [f"{x}: {x.type}" for x in shared]
        names = ", ".join(f"%all_{x.name}" for x in stacked)
        axes = ", ".join(f'"{axis}" = {n}' for axis, n in (self.mesh | {"e": ranks}).items())
        return "\n".join(
            [
                f"dist.mesh @mesh = <[{axes}]>",
                f"func.func @main({', '.join(arguments)}) -> ({declared}) {{",
                f"%all:{len(results)} = sampler.map ({names})",
                f'batch_size {batch_size} over ["e"] : ({", ".join(batches)}) -> ({declared}) {{',
                f"^bb0(%index: tensor<i64>, {', '.join(f'{x}: {x.type}' for x in stacked)}):",
                *self._lines,
                f"sampler.yield {', '.join(map(str, results))} : {_types(results)[1:-1]}",
                "}",
                f"return {', '.join(f'%all#{i}' for i in range(len(results)))} : {declared}",
                "}\n",
            ]
        )

    def emit(self, text, dtype, data):
        """Appends an op, in whose `text` RESULT stands for the type of the result."""
        value = Value(f"v{len(self.values)}", dtype, _widened(data))
        self.values.append(value)
        self._lines.append(f"  {value} = {text.replace('RESULT', value.type)}")
        return value

    def random(self, shape, dtype="f32"):
        if dtype == "i1":
            return torch.rand(shape, generator=self._generator) < 0.5
        if dtype.startswith("i"):
            return torch.randint(-99, 100, shape, generator=self._generator).to(DTYPES[dtype])
        return torch.randn(shape, generator=self._generator, dtype=torch.float64).to(DTYPES[dtype])

    def input(self, data, dims=None, dtype="f32", root=""):
        """`data` is a tensor, or the shape of a random one."""
        data = (
            self.random(data, dtype) if isinstance(data, tuple) else data.detach().to(DTYPES[dtype])
        )
        if dtype == "bf16":  # which .npy files cannot hold
            return self.cast(self.input(data, dims, root=root), dtype)
        value = Value(f"in{len(self.inputs)}", dtype, _widened(data))
        self.inputs[value.name] = data.contiguous().numpy()
        self._add_leaf(value)
        self.values.append(value)
        self._arguments.append(f"{value}: {value.type}{_placed(dims, root)}")
        return value

    def weight(self, shape, dtype="f32"):
        name = f"w{len(self.weights)}"
        self.weights[name] = self.random(shape, dtype)
        return self._add_leaf(
            self.emit(f'graph.weight "{name}" : RESULT', dtype, self.weights[name])
        )

    def track(self):
        self.leaves = []

    def _add_leaf(self, value):
        if self.leaves is not None and value.data.is_floating_point():
            value.data = value.data.clone().requires_grad_()
            self.leaves.append(value)
        return value

    def vjp(self, outputs, cotangents):
        """The gradients of all leaves but the cotangents."""
        inputs = [x for x in self.leaves if not any(x is each for each in cotangents)]
        used = [i for i, output in enumerate(outputs) if output.data.requires_grad]
        found = torch.autograd.grad(
            [outputs[i].data for i in used],
            [x.data for x in inputs],
            [cotangents[i].data for i in used],
            materialize_grads=True,
        )
        name = f"g{len(self.values)}"
        outer, inner = (f"({', '.join(map(str, x))} : {_types(x)[1:]}" for x in (outputs, inputs))
        by = ", ".join(map(str, cotangents))
        self._lines.append(f"  %{name}:{len(inputs)} = grad.vjp {outer} by ({by}) for {inner}")
        return [Value(f"{name}#{i}", x.dtype, found[i].detach()) for i, x in enumerate(inputs)]

    def constant(self, literal, shape, dtype="f32"):
        data = torch.tensor(literal, dtype=DTYPES[dtype]).expand(shape)
        return self.emit(f"arith.constant dense<{str(literal).lower()}> : RESULT", dtype, data)

    def table(self, data, dtype="i64"):
        return self.emit(f"arith.constant dense<{data.tolist()}> : RESULT", dtype, data)

    def constrain(self, x, dims, root=""):
        return self.emit(f"dist.constrain {x} : RESULT to {layout(dims, root)}", x.dtype, x.data)

    def map(self, op, function, *operands):
        """An elementwise op whose operands and result have one type."""
        data = function(*(operand.data for operand in operands))
        return self.emit(f"{op} {', '.join(map(str, operands))} : RESULT", operands[0].dtype, data)

    def add(self, a, b):
        return self.map("arith.addf", torch.add, a, b)

    def mul(self, a, b):
        return self.map("arith.mulf", torch.mul, a, b)

    def tanh(self, x):
        return self.map("math.tanh", torch.tanh, x)

    def compare(self, predicate, function, a, b):
        op = "arith.cmpi" if a.dtype.startswith("i") else "arith.cmpf"
        return self.emit(f"{op} {predicate}, {a}, {b} : {a.type}", "i1", function(a.data, b.data))

    def select(self, condition, a, b):
        text = f"arith.select {condition}, {a}, {b} : {condition.type}, RESULT"
        return self.emit(text, a.dtype, torch.where(condition.data, a.data, b.data))

    def cast(self, x, dtype, op=None):
        """`op` is needed unless both types are floats."""
        op = op or ("extf" if DTYPES[dtype].itemsize > DTYPES[x.dtype].itemsize else "truncf")
        return self.emit(f"arith.{op} {x} : {x.type} to RESULT", dtype, x.data.to(DTYPES[dtype]))

    def iota(self, shape, strides, dtype="i64"):
        indices = torch.meshgrid(*map(torch.arange, shape), indexing="ij")
        data = sum(index * stride for index, stride in zip(indices, strides, strict=True))
        return self.emit(f"graph.iota strides {strides} : RESULT", dtype, data.to(DTYPES[dtype]))

    def _unary(self, op, x, attributes, data):
        return self.emit(f"graph.{op} {x} {attributes} : {x.type} -> RESULT", x.dtype, data)

    def reshape(self, x, shape):
        return self._unary("reshape", x, "", x.data.reshape(shape))

    def transpose(self, x, dims):
        return self._unary("transpose", x, f"dims {dims}", x.data.permute(dims))

    def broadcast(self, x, dims, shape):
        """`dims` ascend."""
        aligned = [x.shape[dims.index(dim)] if dim in dims else 1 for dim in range(len(shape))]
        return self._unary("broadcast", x, f"dims {dims}", x.data.reshape(aligned).expand(shape))

    def slice(self, x, *slices):
        starts, steps = [s.start or 0 for s in slices], [s.step or 1 for s in slices]
        return self._unary("slice", x, f"start {starts} step {steps}", x.data[slices])

    def resize(self, x, shape):
        data = x.data
        for dim, size in enumerate(shape):
            data = data.index_select(dim, torch.arange(size) * x.shape[dim] // size)
        return self._unary("resize nearest", x, "", data)

    def reduce(self, kind, x, dims):
        data = REDUCTIONS[kind](x.data, dims).to(x.data.dtype)
        return self._unary(f"reduce {kind}", x, f"dims {dims}", data)

    def reverse(self, x, dims):
        return self.emit(f"graph.reverse {x} dims {dims} : RESULT", x.dtype, x.data.flip(dims))

    def gather(self, x, indices, dim):
        text = f"graph.gather {x}, {indices} dim {dim} : {_types([x, indices])} -> RESULT"
        return self.emit(text, x.dtype, x.data[(slice(None),) * dim + (indices.data.long(),)])

    def attention(self, q, k, v, mask=None, upto=None, scale=0.25):
        text, bias = f"graph.attention {q}, {k}, {v}", torch.zeros(q.shape[2], k.shape[2]).double()
        if mask:
            text, bias = f"{text} mask {mask}", bias + mask.data
        if upto:
            hidden = torch.arange(k.shape[2]) > upto.data[:, None]
            text, bias = f"{text} upto {upto}", bias.masked_fill(hidden, -torch.inf)
        data = F.scaled_dot_product_attention(
            q.data, k.data, v.data, bias, scale=scale, enable_gqa=True
        )
        types = _types(filter(None, [q, k, v, mask, upto]))
        return self.emit(f"{text} scale {scale} : {types} -> RESULT", q.dtype, data)

    def concat(self, parts, dim):
        text = f"graph.concat {', '.join(map(str, parts))} dim {dim} : {_types(parts)} -> RESULT"
        return self.emit(text, parts[0].dtype, torch.cat([part.data for part in parts], dim))

    def matmul(self, a, b):
        text = f"graph.matmul {a}, {b} : {_types([a, b])} -> RESULT"
        return self.emit(text, a.dtype, a.data @ b.data)

    def conv(self, x, w, bias=None, stride=None, dilation=None, pad=None):
        """`pad` is the list of low margins and the list of high ones."""
        text, padded = f"graph.conv {x}, {w}", x.data
        for keyword, option in (("bias", bias), ("stride", stride), ("dilation", dilation)):
            if option:
                text += f" {keyword} {option}"
        if pad:
            text += f" pad {pad[0]} {pad[1]}"
            margins = reversed(list(zip(*pad, strict=True)))
            padded = F.pad(padded, [margin for pair in margins for margin in pair])
        convolve = (F.conv1d, F.conv2d, F.conv3d)[len(x.shape) - 3]
        groups = x.shape[1] // w.shape[1]
        data = convolve(padded, w.data, bias and bias.data, stride or 1, 0, dilation or 1, groups)
        return self.emit(f"{text} : {_types(filter(None, [x, w, bias]))} -> RESULT", x.dtype, data)

    def norm(self, kind, count, x, weight=None, bias=None, eps=1e-5):
        """`count` is the number of groups, or of trailing dimensions."""
        if kind == "group":
            data = torch.group_norm(x.data, count, eps=eps)
            aligned = (-1, *[1] * (len(x.shape) - 2))
        else:
            aligned = x.shape[-count:]
            data = (F.layer_norm if kind == "layer" else F.rms_norm)(x.data, aligned, eps=eps)
        text = f"graph.norm {kind} {count} {x}"
        if weight:
            text, data = f"{text} weight {weight}", data * weight.data.reshape(aligned)
        if bias:
            text, data = f"{text} bias {bias}", data + bias.data.reshape(aligned)
        types = _types(filter(None, [x, weight, bias]))
        return self.emit(f"{text} eps {eps:.3e} : {types} -> RESULT", x.dtype, data)
