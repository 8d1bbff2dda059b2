"""Finds out whether there is a GPU to use.

Probing is slow and spoils later forks, so it waits until needed.
"""

import functools
import importlib
import importlib.util
import os

from fastkde._util.arrays import Namespace

_EXTRAS = "Install fastkde-engine[cuda12] or fastkde-engine[cuda13], to match your NVIDIA driver."
_OLDEST_CAPABILITY = 6.0  # the lattice adds float64 numbers atomically
_OLDEST_FOR_NEW_NVRTC = 7.5
_FIRST_NEW_NVRTC = 13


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
        too_old = _age_fault()
        if too_old:
            return too_old
        cupy().arange(2).sum().item()  # needs a context and the run-time compiler
    # A broken set-up raises anything from ImportError to CUDA's own errors.
    except Exception as error:
        detail = " ".join(str(error).split())
        return f"CuPy cannot use a GPU ({type(error).__name__}: {detail}). {_EXTRAS}"
    return None


def running() -> bool:
    """Whether this process has paid for starting CUDA already."""
    return fault.cache_info().currsize > 0 and fault() is None


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=fault.cache_clear)  # CUDA does not survive a fork


def _age_fault() -> str | None:
    """Why the current GPU is too old for the CUDA sources or for their compiler, or None."""
    digits = cupy().cuda.Device().compute_capability
    capability = float(f"{digits[:-1]}.{digits[-1]}")
    if capability < _OLDEST_CAPABILITY:
        return (
            f"CuPy's GPU has compute capability {capability}, "
            f"and fastkde needs {_OLDEST_CAPABILITY} (Pascal) or later."
        )
    if capability < _OLDEST_FOR_NEW_NVRTC:
        major, _minor = cupy().cuda.nvrtc.getVersion()
        if major >= _FIRST_NEW_NVRTC:
            return (
                f"CUDA {major} cannot compile for this GPU's compute capability, {capability}. "
                "Replace this CuPy with that of fastkde-engine[cuda12], whatever your driver's "
                "version."
            )
    return None


def description() -> str:
    properties = cupy().cuda.runtime.getDeviceProperties(cupy().cuda.Device().id)
    name = properties["name"].decode()
    return f"CuPy {cupy().__version__} on {name}"
