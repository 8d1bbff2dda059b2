"""Finds out whether there is a GPU to use. Probing is slow and spoils later forks, so it waits until needed."""

import functools
import importlib
import importlib.util

from fastkde._util.arrays import Namespace

_EXTRAS = "Install fastkde-engine[cuda12] or fastkde-engine[cuda13], to match your NVIDIA driver."
# Compute capabilities, times ten.
_OLDEST_CAPABILITY = 60  # the lattice adds float64 numbers atomically
_OLDEST_FOR_NVRTC_13 = 75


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
        if too_old := _age_fault():
            return too_old
        cupy().arange(2).sum().item()  # needs a context and the run-time compiler
    except (
        Exception
    ) as error:  # a broken set-up raises anything from ImportError to CUDA's own errors
        return f"CuPy cannot use a GPU ({type(error).__name__}: {' '.join(str(error).split())}). {_EXTRAS}"
    return None


def _age_fault() -> str | None:
    """Why the current GPU is too old for the CUDA sources or for their compiler, or None."""
    capability = int(cupy().cuda.Device().compute_capability)
    if capability < _OLDEST_CAPABILITY:
        return (
            f"CuPy's GPU has compute capability {capability / 10}, "
            f"and fastkde needs {_OLDEST_CAPABILITY / 10} (Pascal) or later."
        )
    if capability < _OLDEST_FOR_NVRTC_13:
        major, _minor = cupy().cuda.nvrtc.getVersion()
        if major >= 13:
            return (
                f"CUDA {major} cannot compile for this GPU's compute capability, {capability / 10}. "
                "Replace this CuPy with that of fastkde-engine[cuda12], whatever your driver's version."
            )
    return None


def description() -> str:
    name = cupy().cuda.runtime.getDeviceProperties(cupy().cuda.Device().id)["name"].decode()
    return f"CuPy {cupy().__version__} on {name}"
