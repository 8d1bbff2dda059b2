"""The saved file: a NumPy .npz archive of plain arrays and one JSON header.

docs/embedding.md has the format. Its keys never change, whatever the code calls them.
"""

import json
import zipfile
import zlib
from dataclasses import replace
from typing import IO, Any, NamedTuple

import numpy as np

from fastkde._api.hints import FilePath
from fastkde._inputs import options, parsing, times
from fastkde._model.bandwidth_matrix import BandwidthMatrix
from fastkde._model.coordinates import Coordinates
from fastkde._model.forms import FORMS
from fastkde._model.kernels import Kernel
from fastkde._model.settings import Settings
from fastkde._statistics.boundary.domain import Domain
from fastkde._statistics.estimate import Estimate
from fastkde._statistics.log_axes import LogAxes, LogAxis
from fastkde._util.arrays import Array
from fastkde._util.files import replacing

FORMAT = "fastkde"
VERSION = 2
_SAVED_SETTINGS = ("backend", "threads", "progress")
_ABSENT_FROM_FORMAT_1: dict[str, Any] = {
    "form": None,
    "adjust": 1.0,
    "n_eff": None,
    "log_axes": [],
    "debiased": False,
}
_DTYPES: dict[str, type] = {"periodic": bool, "origins": np.int64}  # the others are float64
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


class Model(NamedTuple):
    """All that a file or a pickle keeps of a `KDE`."""

    estimate: Estimate  # on the host
    samples: parsing.ParsedArray  # the same samples, with the form in which they came


def write(path: FilePath, model: Model) -> None:
    header = _header(model)
    arrays = _arrays(model.estimate)
    if model.samples.kept is not None:
        arrays["kept"] = model.samples.kept
    # Listed, so that an entry lost from a damaged archive is not taken for an option left unset.
    header["arrays"] = list(arrays)
    entries: dict[str, Any] = {"header": np.frombuffer(json.dumps(header).encode(), np.uint8)}
    with replacing(path) as draft, draft.open("wb") as file:
        np.savez(file, **entries, **arrays)


def _header(model: Model) -> dict[str, Any]:
    estimate = model.estimate
    kernel = estimate.kernel
    if callable(kernel.name_or_function):
        raise ValueError(
            "kernel: a function cannot be saved, as the file holds no code. Nor can the marginal "
            "of a compact radial kernel, which has no name. Use pickle."
        )
    return {
        "format": FORMAT,
        "version": VERSION,
        "dtype": model.samples.dtype.name,
        "names": _plain_names(model.samples.names),
        "times": _plain_times(model.samples.times),
        "kernel": [kernel.name_or_function, bool(kernel.product), int(kernel.vanishing_moments)],
        "symmetric_root": estimate.bandwidth.symmetric,
        "rtol": estimate.rtol,
        "atol": estimate.atol,
        "rule": estimate.rule,
        "form": estimate.form,
        "adjust": estimate.adjust,
        "n_eff": estimate.given_n_eff,
        "log_axes": [] if estimate.log_axes is None else estimate.log_axes.axes,
        "debiased": estimate.is_debiased,
        "settings": {key: getattr(estimate.settings, key) for key in _SAVED_SETTINGS},
    }


def _plain_names(names: parsing.Names) -> parsing.Names:
    """In the types that JSON has."""
    if names is None:
        return None
    plain = tuple(name.item() if isinstance(name, np.generic) else name for name in names)
    if not all(isinstance(name, str | int | float) for name in plain):
        raise ValueError(
            f"data: only column names that are text or numbers can be saved; got {plain}. "
            "Rename them."
        )
    return plain


def _plain_times(axes: times.Times) -> list[Any] | None:
    if axes is None:
        return None
    return [None if axis is None else [axis.kind, axis.zone] for axis in axes]


def _arrays(estimate: Estimate) -> dict[str, Any]:
    arrays = {
        "samples": estimate.samples.table,
        "samples_low": estimate.samples.residual,
        "weights": estimate.weights,
        "counts": estimate.counts,
        "log_weights": estimate.wide_log_weights,
        "factors": estimate.local_scales,
        "origins": estimate.origins,
        "scales": estimate.bandwidth.scales,
        "core": estimate.bandwidth.core,
    }
    if estimate.log_axes is not None:
        arrays["log_maps"] = np.array(list(estimate.log_axes.by_axis.values()))
    domain = estimate.domain
    if domain is not None:
        arrays["bounds"] = np.array([domain.lower, domain.upper])
        arrays["bounds_low"] = domain.residuals if domain.residuals.any() else None
        arrays["periodic"] = domain.periodic
    return {key: array for key, array in arrays.items() if array is not None}


def read(path: FilePath) -> Model:
    with open(path, "rb") as file:
        try:
            archive = _checked_archive(file)
            header = json.loads(archive["header"].tobytes())
            if header["format"] != FORMAT:
                raise ValueError(f"its format is {header['format']!r}")
            if header["version"] == 1:
                header = header | _ABSENT_FROM_FORMAT_1
            if header["version"] <= VERSION:
                return _restored(header, {key: archive[key] for key in header["arrays"]})
        except _SIGNS_OF_DAMAGE as error:
            raise ValueError(
                f"{path}: is not a saved fastkde model, or is truncated or damaged ({error})."
            ) from error
    raise ValueError(
        f"{path}: has format version {header['version']}, newer than this fastkde's {VERSION}. "
        "Upgrade fastkde."
    )


def _checked_archive(file: IO[bytes]) -> Any:
    # NumPy stops where an array's own header says, which may be before the checksum is reached.
    damaged_entry = zipfile.ZipFile(file).testzip()
    if damaged_entry is not None:
        raise ValueError(f"{damaged_entry} fails its checksum")
    return np.lib.npyio.NpzFile(file, allow_pickle=False)


def _restored(header: dict[str, Any], stored: dict[str, Array]) -> Model:
    samples = parsing.as_samples(stored["samples"])
    kept = _kept(stored.pop("kept", None), len(samples.coordinates))
    in_logs = parsing.as_axes(header["log_axes"], samples, "log_axes")
    arrays = _checked_arrays(stored, len(samples.coordinates), samples.coordinates.d, len(in_logs))
    if "counts" in arrays and "weights" not in arrays:
        raise ValueError("it has counts but no weights")
    if header["form"] not in (None, *FORMS):
        raise ValueError(f"its form is {header['form']!r}")
    rtol, atol = parsing.as_tolerances(header["rtol"], header["atol"], samples.dtype)
    local_scales = None
    if "factors" in arrays:
        local_scales = parsing.as_local_scales(arrays["factors"], samples)
    name, product, vanishing_moments = header["kernel"]
    estimate = Estimate(
        samples=Coordinates(samples.coordinates.table, arrays.get("samples_low")),
        weights=parsing.as_weights(arrays.get("weights"), samples),
        counts=options.as_counts(arrays.get("counts"), samples),
        given_n_eff=options.as_n_eff(header["n_eff"]),
        bandwidth=BandwidthMatrix(
            scales=arrays["scales"], core=arrays.get("core"), symmetric=header["symmetric_root"]
        ),
        kernel=Kernel(name, product=product, vanishing_moments=vanishing_moments),
        rtol=rtol,
        atol=atol,
        settings=Settings(**header["settings"]),
        domain=_domain(arrays),
        local_scales=local_scales,
        origins=arrays.get("origins"),
        log_axes=_log_axes(in_logs, arrays),
        is_debiased=bool(header["debiased"]),
        rule=header.get("rule"),
        form=header["form"],
        adjust=options.as_adjust(header["adjust"]),
        wide_log_weights=arrays.get("log_weights"),
    )
    given = replace(
        samples,
        coordinates=estimate.samples,
        dtype=np.dtype(header["dtype"]),
        names=None if header["names"] is None else tuple(header["names"]),
        times=_times(header.get("times"), estimate.samples.d),
        kept=kept,
    )
    return Model(estimate, given)


def _kept(mask: Array | None, n: int) -> Array | None:
    if mask is not None and not (mask.dtype == bool and mask.ndim == 1 and mask.sum() == n):
        raise ValueError(f"kept does not mark {n} rows")
    return mask


def _times(entries: list[Any] | None, d: int) -> times.Times:
    if entries is None:
        return None
    axes = [None if entry is None else times.TimeAxis(*entry) for entry in entries]
    if len(axes) != d or any(axis and axis.kind not in ("date", "duration") for axis in axes):
        raise ValueError(f"its times are {entries}")
    return times.for_axes(axes)


def _checked_arrays(stored: dict[str, Array], n: int, d: int, in_logs: int) -> dict[str, Array]:
    """Compiled loops check no bounds, so nothing reaches them on the file's word alone."""
    shapes = {
        "samples": (n, d),
        "samples_low": (n, d),
        "weights": (n,),
        "counts": (n,),
        "log_maps": (in_logs, len(LogAxis._fields)),
        "log_weights": (n,),
        "factors": (n,),
        "origins": (n,),
        "scales": (d,),
        "core": (d, d),
        "bounds": (2, d),
        "bounds_low": (2, d),
        "periodic": (d,),
    }
    arrays: dict[str, Array] = {}
    for key, array in stored.items():
        if array.shape != shapes[key]:
            raise ValueError(f"{key} has shape {array.shape}")
        if key == "samples":
            continue  # they are read as any data are
        arrays[key] = np.ascontiguousarray(array, _DTYPES.get(key, np.float64))
    if "origins" in arrays and (arrays["origins"] < 0).any():
        raise ValueError("origins has a negative row")
    return arrays


def _log_axes(axes: list[int], arrays: dict[str, Array]) -> LogAxes | None:
    if not axes:
        return None
    maps = [LogAxis(*row) for row in arrays["log_maps"].tolist()]
    for each in maps:
        is_ordered = 0 <= each.lower < each.upper and each.log_lower < each.log_upper
        if not (is_ordered and 0 < each.unit < np.inf):
            raise ValueError(f"log_maps has the row {list(each)}")
    return LogAxes(dict(zip(axes, maps, strict=True)))


def _domain(arrays: dict[str, Array]) -> Domain | None:
    if "bounds" not in arrays:
        return None
    lower, upper = arrays["bounds"]
    residuals = arrays.get("bounds_low", np.zeros_like(arrays["bounds"]))
    return Domain(lower=lower, upper=upper, periodic=arrays["periodic"], residuals=residuals)
