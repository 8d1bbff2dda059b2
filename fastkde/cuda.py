"""Finds out whether there is a GPU to use. Probing is slow and spoils later forks, so it waits until needed."""

import functools
import importlib
import importlib.util

from fastkde.arrays import Namespace

_EXTRAS = "Install fastkde-engine[cuda12] or fastkde-engine[cuda13], to match your NVIDIA driver."


def cupy() -> Namespace:
    return importlib.import_module("cupy")


@functools.cache
def installed() -> bool:
    return importlib.util.find_spec("cupy") is not None


@functools.cache
def fault() -> str | None:
    """Why no GPU can be used, or None if one can."""
    if not installed():
        return f"CuPy is not installed. {_EXTRAS}"
    try:
        if cupy().cuda.runtime.getDeviceCount() == 0:
            return f"CuPy sees no CUDA device. Check CUDA_VISIBLE_DEVICES. {_EXTRAS}"
        cupy().arange(2).sum().item()  # needs a context and the run-time compiler
    except Exception as error:  # a broken set-up raises anything from ImportError to CUDA's own errors
        return f"CuPy cannot use a GPU ({type(error).__name__}: {' '.join(str(error).split())}). {_EXTRAS}"
    return None


def description() -> str:
    name = cupy().cuda.runtime.getDeviceProperties(cupy().cuda.Device().id)["name"].decode()
    return f"CuPy {cupy().__version__} on {name}"
