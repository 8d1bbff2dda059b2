"""The saved-model file: a NumPy .npz archive of plain arrays and one JSON header. docs/embedding.md has the format."""

import json
import os
import zipfile
import zlib
from typing import Any

import numpy as np

from fastkde._inputs import parsing
from fastkde._model.bandwidth_matrix import BandwidthMatrix
from fastkde._model.coordinates import Coordinates
from fastkde._model.kernels import Kernel
from fastkde._model.settings import Settings
from fastkde._statistics.boundary.domain import Domain
from fastkde._statistics.estimate import Estimate
from fastkde._util.files import replacing

FORMAT, VERSION = "fastkde", 1
_SAVED_SETTINGS = ("backend", "threads", "progress")
_SIGNS_OF_DAMAGE = (
    zipfile.BadZipFile,
    zlib.error,
    KeyError,
    ValueError,
    TypeError,
    EOFError,
    OSError,
    RuntimeError,
)


def write(
    path: str | os.PathLike[str], estimate: Estimate, dtype: np.dtype[Any], names: parsing.Names
) -> None:
    if callable(estimate.kernel.name_or_function):
        raise ValueError(
            "kernel: a function cannot be saved, as the file holds no code. Use pickle."
        )
    if names is not None:
        names = tuple(name.item() if isinstance(name, np.generic) else name for name in names)
        if not all(isinstance(name, str | int | float) for name in names):
            raise ValueError(
                f"data: only column names that are text or numbers can be saved; got {names}. Rename them."
            )
    kernel = estimate.kernel
    bandwidth = estimate.bandwidth
    domain = estimate.domain
    header = {
        "format": FORMAT,
        "version": VERSION,
        "dtype": dtype.name,
        "names": names,
        "kernel": [kernel.name_or_function, bool(kernel.product), int(kernel.vanishing_moments)],
        "symmetric_root": bandwidth.symmetric,
        "rtol": estimate.rtol,
        "atol": estimate.atol,
        "rule": estimate.rule,
        "settings": {key: getattr(estimate.settings, key) for key in _SAVED_SETTINGS},
    }
    arrays = {
        "samples": estimate.samples.value,
        "samples_low": estimate.samples.residual,
        "weights": estimate.weights,
        "log_weights": estimate.wide_log_weights,
        "factors": estimate.local_scales,
        "scales": bandwidth.scales,
        "core": bandwidth.core,
        "bounds": domain and np.array([domain.lower, domain.upper]),
        "bounds_low": domain.residuals if domain and domain.residuals.any() else None,
        "periodic": domain and domain.periodic,
    }
    arrays = {name: array for name, array in arrays.items() if array is not None}
    # Listed, so that an entry lost from a damaged archive is not taken for an option left unset.
    header["arrays"] = list(arrays)
    with replacing(path) as draft, draft.open("wb") as file:
        np.savez(file, header=np.frombuffer(json.dumps(header).encode(), np.uint8), **arrays)


def read(path: str | os.PathLike[str]) -> tuple[Estimate, np.dtype[Any], parsing.Names]:
    with open(path, "rb") as file:
        try:
            # NumPy stops where an array's own header says, which may be before the checksum is reached.
            damaged_entry = zipfile.ZipFile(file).testzip()
            if damaged_entry is not None:
                raise ValueError(f"{damaged_entry} fails its checksum")
            archive = np.lib.npyio.NpzFile(file, allow_pickle=False)
            header = json.loads(archive["header"].tobytes())
            if header["format"] != FORMAT:
                raise KeyError("header")
            if header["version"] <= VERSION:
                return _restored(header, {name: archive[name] for name in header["arrays"]})
        except _SIGNS_OF_DAMAGE as error:
            raise ValueError(
                f"{path}: is not a saved fastkde model, or is truncated or damaged ({error})."
            ) from error
    raise ValueError(
        f"{path}: has format version {header['version']}, newer than this fastkde's {VERSION}. Upgrade fastkde."
    )


def _restored(
    header: dict[str, Any], arrays: dict[str, Any]
) -> tuple[Estimate, np.dtype[Any], parsing.Names]:
    # Compiled loops check no bounds, so nothing reaches them on the file's word alone.
    samples = parsing.as_samples(arrays["samples"])
    n, d = samples.coordinates.value.shape
    shapes = {
        **dict.fromkeys(["samples", "samples_low"], (n, d)),
        **dict.fromkeys(["weights", "log_weights", "factors"], (n,)),
        **dict.fromkeys(["scales", "periodic"], (d,)),
        **dict.fromkeys(["bounds", "bounds_low"], (2, d)),
        "core": (d, d),
    }
    for name, array in arrays.items():
        if array.shape != shapes[name]:
            raise ValueError(f"{name} has shape {array.shape}")
        arrays[name] = np.ascontiguousarray(array, bool if name == "periodic" else np.float64)
    domain = None
    if "bounds" in arrays:
        low, high = arrays["bounds"]
        domain = Domain(low, high, arrays["periodic"], arrays.get("bounds_low", np.zeros((2, d))))
    rtol, atol = parsing.as_tolerances(header["rtol"], header["atol"], samples.dtype)
    estimate = Estimate(
        samples=Coordinates(samples.coordinates.value, arrays.get("samples_low")),
        weights=parsing.as_weights(arrays.get("weights"), samples),
        bandwidth=BandwidthMatrix(arrays["scales"], arrays.get("core"), header["symmetric_root"]),
        kernel=Kernel(*header["kernel"]),
        rtol=rtol,
        atol=atol,
        settings=Settings(**header["settings"]),
        domain=domain,
        local_scales=parsing.as_factors(arrays["factors"], samples)
        if "factors" in arrays
        else None,
        rule=header.get("rule"),
        wide_log_weights=arrays.get("log_weights"),
    )
    return estimate, np.dtype(header["dtype"]), header["names"] and tuple(header["names"])
