"""Links one library with just those parts of MLIR and LLVM that some binaries use.

The two whole libraries take 250 MB, and with what they load 300 MB.
"""

import platform
import re
import subprocess
import tempfile
from pathlib import Path

REGISTRATION = re.compile(r"LLVMInitialize(\w+?)(Target(Info|MC)?|AsmParser|AsmPrinter)")


def list_symbols(file, *options):
    listing = subprocess.check_output(["nm", "--dynamic", "-j", *options, file], text=True)
    return {line.partition("@")[0] for line in listing.splitlines()}


def link_trimmed(binaries, originals, output):
    """It stands for the shared libraries `originals`."""
    offered = set().union(*(list_symbols(each, "--defined-only") for each in originals))
    # What both sides define counts too: MLIR tells types apart by the addresses of such symbols.
    used = sorted(offered & set().union(*map(list_symbols, binaries)))
    options, host = [], {"x86_64": "X86", "aarch64": "AArch64"}[platform.machine()]
    for symbol in used:
        registration = REGISTRATION.fullmatch(symbol)
        # lld registers every processor that LLVM knows, which would bring all their code.
        if registration and registration[1] not in (host, "NVPTX"):
            options.append(f"--defsym={symbol}=LLVMInitialize{host}{registration[2]}")
        else:
            options.append(f"--undefined={symbol}")
    folder = Path(subprocess.check_output(["llvm-config-22", "--libdir"], text=True).strip())
    archives = {*folder.glob("libMLIR*.a"), *folder.glob("libLLVM*.a")}
    # Only downloads of debug information need the one, and link-time optimisation the other.
    options += map(str, sorted(archives - {folder / "libLLVMDebuginfod.a"}))
    options.append("--defsym=_Z18getPollyPluginInfov=0")
    version = "LLVM_" + originals[0].name.partition(".so.")[2]
    with tempfile.TemporaryDirectory() as scratch:
        script, arguments = Path(scratch, "exports"), Path(scratch, "arguments")
        script.write_text(f"{version} {{ global: {';'.join(used)}; local: *; }};")
        arguments.write_text("\n".join(options))
        linking = f"-Wl,@{arguments},--version-script={script},--gc-sections,--as-needed,-z,defs"
        command = ["clang++-22", "-fuse-ld=lld", "-shared", "-s", linking, "-lz", "-lzstd"]
        subprocess.run([*command, "-o", output], check=True)
