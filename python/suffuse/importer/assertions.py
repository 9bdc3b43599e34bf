"""`torch._check` and its relatives, on values that are not known until the program runs."""

import re

import torch

from suffuse.importer.ir.checks import require
from suffuse.importer.ir.value import Number, Value, cast
from suffuse.importer.items import Item

ASSERTIONS = {
    torch.ops.aten._assert_scalar.default,
    torch.ops.aten._assert_async.default,
    torch.ops.aten._assert_async.msg,
}


def lower_assertion(holds: Item | Value | Number, message: str = "") -> None:
    # PyTorch keeps only the condition of a `_check`, with a name of its own for each number.
    if condition := re.fullmatch(
        "Runtime assertion failed for expression (.*) on node .*", message
    ):
        message = re.sub(r"\bz?uf?\d+\b", "item", condition[1])
    holds = holds.value if isinstance(holds, Item) else holds
    require(
        cast(holds, torch.bool),
        f"a check failed: {message}".removesuffix(": ").replace("{}", "{ }"),
    )
