"""The saved-model file: a NumPy .npz archive of plain arrays and one JSON header. docs/embedding.md has the format."""

import json
import os
import zipfile
from dataclasses import asdict
from typing import Any

import numpy as np

from fastkde import inputs
from fastkde.bandwidth import Bandwidth
from fastkde.distribution.domain import Domain
from fastkde.distribution.estimate import Estimate
from fastkde.files import replacing
from fastkde.kernels import Kernel
from fastkde.rows import Rows
from fastkde.summation.engine import Settings

FORMAT, VERSION = "fastkde", 1


def write(path: str | os.PathLike[str], estimate: Estimate, dtype: np.dtype[Any], names: inputs.Names) -> None:
    if callable(estimate.kernel.name_or_function):
        raise ValueError("kernel: a function cannot be saved, as the file holds no code. Use pickle.")
    if names is not None:
        names = tuple(name.item() if isinstance(name, np.generic) else name for name in names)
        if not all(isinstance(name, str | int | float) for name in names):
            raise ValueError(
                f"data: only column names that are text or numbers can be saved; got {names}. Rename them."
            )
    kernel, bandwidth = estimate.kernel, estimate.bandwidth
    header = {
        "format": FORMAT,
        "version": VERSION,
        "dtype": dtype.name,
        "names": names,
        "kernel": [kernel.name_or_function, bool(kernel.product), int(kernel.vanishing_moments)],
        "symmetric_root": bandwidth.symmetric,
        "rtol": estimate.rtol,
        "atol": estimate.atol,
        "settings": asdict(estimate.settings),
    }
    arrays = {
        "samples": estimate.rows.high,
        "samples_low": estimate.rows.low,
        "weights": estimate.weights,
        "factors": estimate.factors,
        "scales": bandwidth.scales,
        "core": bandwidth.core,
        "bounds": estimate.domain and np.array([estimate.domain.low, estimate.domain.high]),
        "periodic": estimate.domain and estimate.domain.periodic,
    }
    arrays = {name: array for name, array in arrays.items() if array is not None}
    # Listed, so that an entry lost from a damaged archive is not taken for an option left unset.
    header["arrays"] = list(arrays)
    with replacing(path) as draft, draft.open("wb") as file:
        np.savez(file, header=np.frombuffer(json.dumps(header).encode(), np.uint8), **arrays)


def read(path: str | os.PathLike[str]) -> tuple[Estimate, np.dtype[Any], inputs.Names]:
    with open(path, "rb") as file:
        try:
            archive = np.lib.npyio.NpzFile(file, allow_pickle=False)
            header = json.loads(archive["header"].tobytes())
            if header["format"] != FORMAT:
                raise KeyError("header")
            if header["version"] <= VERSION:
                return _restored(header, {name: archive[name] for name in header["arrays"]})
        except (zipfile.BadZipFile, KeyError, ValueError, TypeError, EOFError, OSError, RuntimeError) as error:
            raise ValueError(f"{path}: is not a saved fastkde model, or is truncated or damaged ({error}).") from error
    raise ValueError(
        f"{path}: has format version {header['version']}, newer than this fastkde's {VERSION}. Upgrade fastkde."
    )


def _restored(header: dict[str, Any], arrays: dict[str, Any]) -> tuple[Estimate, np.dtype[Any], inputs.Names]:
    # Compiled loops check no bounds, so nothing reaches them on the file's word alone.
    samples = inputs.as_samples(arrays["samples"])
    n, d = samples.rows.high.shape
    shapes = {"samples": (n, d), "samples_low": (n, d), "weights": (n,), "factors": (n,), "scales": (d,)}
    shapes |= {"core": (d, d), "bounds": (2, d), "periodic": (d,)}
    for name, array in arrays.items():
        if array.shape != shapes[name]:
            raise ValueError(f"{name} has shape {array.shape}")
        arrays[name] = np.ascontiguousarray(array, bool if name == "periodic" else np.float64)
    rows = Rows(samples.rows.high, arrays.get("samples_low"))
    estimate = Estimate(
        rows,
        inputs.as_weights(arrays.get("weights"), rows),
        Bandwidth(arrays["scales"], arrays.get("core"), header["symmetric_root"]),
        Kernel(*header["kernel"]),
        *inputs.as_tolerances(header["rtol"], header["atol"], samples.dtype),
        Settings(**header["settings"]),
        Domain(arrays["bounds"][0], arrays["bounds"][1], arrays["periodic"]) if "bounds" in arrays else None,
        inputs.as_factors(arrays["factors"], rows) if "factors" in arrays else None,
    )
    return estimate, np.dtype(header["dtype"]), header["names"] and tuple(header["names"])
