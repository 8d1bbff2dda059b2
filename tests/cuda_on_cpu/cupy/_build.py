"""Turns CUDA source into a shared library for one kernel: preprocess, rewrite, compile with g++."""

import functools
import hashlib
import os
import platform
import re
import subprocess
import tempfile
from pathlib import Path
from typing import NamedTuple

from ._rewrite import as_cpp

_HERE = Path(__file__).resolve().parent
_LIBRARY = "lib.so"
_STANDARD = "-std=gnu++17"
_COMPILE = [
    "g++",
    _STANDARD,
    "-O2",
    "-march=native",
    "-fPIC",
    "-shared",
    "-w",
    # These would object to the fibres' switching of stacks.
    "-U_FORTIFY_SOURCE",
    "-fno-stack-protector",
    "-fcf-protection=none",
]
_KERNEL_FLAGS = [
    # Arithmetic and aliasing as NVRTC has them
    "-ffp-contract=fast",
    "-fno-math-errno",
    "-fno-strict-aliasing",
    "-fwrapv",
    # Every access to memory calls a hook in the runtime.
    "-fsanitize=kernel-address,bounds,alignment",
    "--param=asan-instrumentation-with-call-threshold=0",
    "--param=asan-stack=0",
    "--param=asan-globals=0",
    "-fno-tree-vectorize",
    # Other fibres change shared memory during a call.
    "-fno-ipa-reference-addressable",
    # The library stands alone, and shares no symbol with another kernel's.
    "-fwhole-program",
    "-fvisibility=hidden",
    "-fno-gnu-unique",
    "-fno-exceptions",
    "-fno-threadsafe-statics",
    "-nodefaultlibs",
    "-Wl,-z,defs",
    # Line numbers for faults, and the assembly for `_FLOAT32_ARITHMETIC`
    "-g1",
    "-save-temps",
    "-fmax-errors=5",
]
_TRANSLATION_UNIT = """\
#include <shim.h>
#line 1 "source.cu"
{code}
#line 1 "the entry point"
extern "C" decltype({name}) {name};  // CuPy finds a kernel by name only if it is extern "C"
EMU_EXPORT const emu::Parameter* emu_signature() {{ return emu::signature({name}); }}
EMU_EXPORT void emu_entry(char* _packed) {{ emu::call({name}, _packed); }}
"""
_FLOAT32_ARITHMETIC = re.compile(
    r"""
    \t(?!v?mov)\w+ss(2sd)?\t              # on x86-64
    | \tf(?!mov)\w+\t(\w+,\ )?s\d         # on AArch64
    | \t(call|jmp|bl?)\t\w+(?<!print)f\b  # in the C library
    """,
    re.VERBOSE,
)


class CompileException(Exception):
    pass


class Library(NamedTuple):
    path: Path
    uses_float32: bool


def kernel(code, name):
    source = _TRANSLATION_UNIT.format(code=code, name=name)
    preprocess = ["g++", "-E", "-w", "-nostdinc", _STANDARD, "-I.", "-x", "c++", "-"]
    preprocessed = run(preprocess, folder=_HERE / "include", text=source)
    flags = [*_KERNEL_FLAGS, str(runtime()), "-lm", "-lc", "-lgcc"]
    folder = _build({"kernel.ii": as_cpp(preprocessed)}, ["kernel.ii", *flags])
    (assembly,) = folder.glob("*.s")
    uses_float32 = _FLOAT32_ARITHMETIC.search(assembly.read_text()) is not None
    return Library(folder / _LIBRARY, uses_float32)


@functools.cache
def runtime():
    """The library that runs kernels."""
    files = {path.name: path.read_text() for path in sorted((_HERE / "runtime").iterdir())}
    return _build(files, ["launch.cpp", "-O3", "-lrt"]) / _LIBRARY


def run(command, folder=None, text=None):
    done = subprocess.run(command, cwd=folder, input=text, capture_output=True, text=True)
    if done.returncode:
        raise CompileException(done.stderr)
    return done.stdout


def _build(files, arguments):
    """The folder with their library. The files are the whole input, so their hash names it."""
    cache = _cache_folder()
    inputs = repr((files, _COMPILE, arguments, _toolchain()))
    folder = cache / hashlib.sha256(inputs.encode()).hexdigest()[:24]
    if folder.exists():
        return folder
    with tempfile.TemporaryDirectory(dir=cache) as scratch:
        draft = Path(scratch) / "draft"
        draft.mkdir()
        for name, text in files.items():
            (draft / name).write_text(text)
        run([*_COMPILE, "-o", _LIBRARY, *arguments], folder=draft)
        try:
            draft.rename(folder)
        except OSError:
            if not folder.exists():  # or else another process was faster
                raise
    return folder


def _cache_folder():
    folder = Path(tempfile.gettempdir()) / f"cuda_on_cpu-{os.getuid()}"
    folder.mkdir(mode=0o700, exist_ok=True)
    if folder.stat().st_uid != os.getuid():
        raise PermissionError(f"{folder} belongs to another user")
    return folder


@functools.cache
def _toolchain():
    """The predefined macros name the compiler's version and the CPU's features."""
    macros = run(["g++", "-march=native", "-dM", "-E", "-x", "c++", os.devnull])
    return platform.machine() + macros
