"""Finds the innermost loops of a bundle's machine code, and counts their vector instructions."""

import re
import struct
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

FUNCTION = re.compile(r"[0-9a-f]+ <(.+)>:")
INSTRUCTION = re.compile(r"\s*([0-9a-f]+):\s+(\S+)\s*(.*)")
# For x86-64 and AArch64.
BRANCH = re.compile(r"j[a-z]+|b|b\.\w+|[ct]bn?z")
TARGET = re.compile(r"0x([0-9a-f]+) <")
WIDE_REGISTER = re.compile(r"%[yz]mm\d|\bv\d+\.\d+[bhsd]|\bq\d")
PACKED = re.compile(r"vp\w+|\w+p[sd]")


@dataclass
class Instruction:
    address: int
    mnemonic: str
    operands: str

    def is_vector(self) -> bool:
        # Scalar arithmetic uses the xmm registers too.
        is_packed = "%xmm" in self.operands and PACKED.fullmatch(self.mnemonic)
        return bool(is_packed or WIDE_REGISTER.search(self.operands))

    def branch_target(self) -> int | None:
        target = TARGET.search(self.operands)
        return int(target[1], 16) if target and BRANCH.fullmatch(self.mnemonic) else None


def shared_object(bundle: Path) -> bytes:
    """Returns the ELF file inside a bundle, which ends with its table of sections."""
    data = bundle.read_bytes()
    data = data[data.index(b"\x7fELF") :]
    (table,) = struct.unpack_from("<Q", data, 0x28)
    entry_size, entries = struct.unpack_from("<HH", data, 0x3A)
    return data[: table + entry_size * entries]


def disassemble(elf: bytes) -> dict[str, list[Instruction]]:
    with tempfile.NamedTemporaryFile() as file:
        Path(file.name).write_bytes(elf)
        command = ["llvm-objdump-22", "--disassemble", "--no-show-raw-insn", file.name]
        listing = subprocess.check_output(command, text=True)
    functions: dict[str, list[Instruction]] = {}
    body: list[Instruction] = []
    for line in listing.splitlines():
        if match := FUNCTION.fullmatch(line):
            body = functions.setdefault(match[1], [])
        elif match := INSTRUCTION.fullmatch(line):
            body.append(Instruction(int(match[1], 16), match[2], match[3]))
    return functions


def innermost_loops(function: list[Instruction]) -> list[list[Instruction]]:
    """Returns what each backward branch spans, unless that holds another such branch."""
    spans = [
        (target, instruction.address)
        for instruction in function
        if (target := instruction.branch_target()) is not None
        and function[0].address <= target <= instruction.address
    ]
    return [
        [instruction for instruction in function if first <= instruction.address <= last]
        for first, last in spans
        if not any(first <= other < last for _, other in spans)
    ]
