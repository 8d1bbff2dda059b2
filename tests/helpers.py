"""What many tests share: the accuracy rules as assertions, and ways to reach each backend."""

import json
import os
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import pytest

from fastkde import KDE, Kernel
from fastkde._engine import pinned
from fastkde._util import cuda

DATA = Path(__file__).parent / "data"
STAND_IN_FOLDER = Path(__file__).parent.resolve() / "cuda_on_cpu"
needs_compiler = pytest.mark.skipif(
    sys.platform != "linux" or shutil.which("g++") is None,
    reason="the stand-in for CuPy needs Linux and g++",
)
needs_gpu = pytest.mark.skipif(cuda.fault() is not None, reason=f"no GPU: {cuda.fault()}")
COMPILED = ["numba", pytest.param("cupy", marks=[needs_gpu, pytest.mark.gpu])]

DIRECT = ["all pairs", "pruned tiles"]
DEFAULT_RTOL = 1e-6
FLOAT32_RTOL = 1e-4  # float32 data's default, and the tightest that allows float32 arithmetic
EXACT_RTOL = 1e-12  # what rtol=0 promises
ROUNDINGS_PER_DEPTH = 16  # in accuracy rule 1


def stored(name):
    return json.loads((DATA / f"{name}.json").read_text())


def emulated(backend):
    """Whether CUDA runs on a CPU stand-in here, which is too slow for large jobs."""
    return backend == "cupy" and getattr(cuda.cupy(), "ON_CPU", False)


def sizes_fetched_from_now(monkeypatch):
    """A list that gets the size of each array that is read from the stand-in's device."""
    cupy = cuda.cupy()
    sizes = []
    get = cupy.ndarray.get

    def noting_get(array, *arguments):
        sizes.append(array.size)
        return get(array, *arguments)

    if emulated("cupy"):  # the real class cannot be patched
        monkeypatch.setattr(cupy.ndarray, "get", noting_get)
    return sizes


def as_kernel(kernel):
    return kernel if isinstance(kernel, Kernel) else Kernel(kernel)


def methods_for(d, kernel="gaussian", adaptive=False):
    """The methods that can be pinned for a built-in kernel's values, at an rtol other than 0."""
    kernel = as_kernel(kernel)
    name = kernel.name_or_function
    is_plain = kernel.vanishing_moments == 1
    if d > 3:
        return DIRECT
    if name == "gaussian" and not adaptive:
        return [*DIRECT, "lattice"]
    if name == "gaussian" and is_plain:
        return [*DIRECT, "adaptive lattice"]
    if name == "exponential" and is_plain and not (adaptive or kernel.product):
        return [*DIRECT, "exponential lattice"]
    return DIRECT


def random_matrix(rng, d, h=1.0):
    root = np.eye(d) + 0.4 * rng.standard_normal((d, d)) / np.sqrt(d)
    return h * h * root @ root.T


def log_peak(kde, kernel="gaussian"):
    return as_kernel(kernel).spec(kde.d).log_normaliser - np.linalg.slogdet(kde.H)[1] / 2


def allowed_error(rtol, depth):
    """Accuracy rule 1's relative error, at this many e-folds below one kernel's peak."""
    arithmetic = np.float32 if rtol >= FLOAT32_RTOL else np.float64
    return (rtol or EXACT_RTOL) + ROUNDINGS_PER_DEPTH * np.finfo(arithmetic).eps * abs(depth)


def assert_logs_close(found, exact, rtol, log_peak):
    """Accuracy rule 1, in log space."""
    finite = np.isfinite(exact)
    np.testing.assert_array_equal(found[~finite], exact[~finite])
    found = found[finite]
    exact = exact[finite]
    allowed = allowed_error(rtol, log_peak - exact) + np.finfo(found.dtype).eps * abs(exact)
    excess = np.max(abs(found - exact) / allowed, initial=0)
    assert excess <= 1, f"{excess:.3g} times the tolerance"


def assert_values_close(found, exact, sizes, rtol, log_peak, label):
    """Accuracy rules 1 and 3. `sizes` are the sums of the terms' magnitudes."""
    limits = np.finfo(found.dtype)
    in_range = (sizes > limits.tiny) & (sizes < limits.max)
    relative = allowed_error(rtol, log_peak - np.log(sizes[in_range])) + limits.eps
    errors = abs(found[in_range] - exact[in_range])
    excess = np.max(errors / (relative * sizes[in_range]), initial=0)
    assert excess <= 1, f"{label}: {excess:.3g} times the tolerance"
    assert (abs(found[sizes <= limits.tiny]) <= 2 * limits.tiny).all()


def assert_meets_rules(data, points, bandwidth, backend, methods=(None,), rtols=(None,), **options):
    """Checks `pdf` and, where it exists, `logpdf` against the reference.

    Each method is pinned, so it must run. None leaves the choice to the planner.
    """
    kernel = as_kernel(options.get("kernel", "gaussian"))
    is_signed = kernel.vanishing_moments > 1
    reference = KDE(data, bandwidth, backend="numpy", **options)
    peak = log_peak(reference, kernel)
    wide_points = points.astype(np.float64) if points.dtype == np.float32 else points
    exact = reference.pdf(wide_points)
    if is_signed:
        magnitude = options | {"kernel": lambda u: abs(kernel(u))}
        sizes = KDE(data, reference.H, backend="numpy", **magnitude).pdf(wide_points)
    else:
        sizes = exact
        exact_logs = reference.logpdf(wide_points)

    default_rtol = FLOAT32_RTOL if data.dtype == np.float32 else DEFAULT_RTOL
    for method in methods:
        for asked in rtols:
            kde = KDE(data, bandwidth, backend=backend, rtol=asked, **options)
            rtol = default_rtol if asked is None else asked
            with pinned(method):
                assert_values_close(kde.pdf(points), exact, sizes, rtol, peak, f"{method}, {rtol=}")
                if not is_signed:
                    assert_logs_close(kde.logpdf(points), exact_logs, rtol, peak)


def run_python(code, timeout=120, **environment):
    """Runs code in a fresh interpreter, and returns what it printed."""
    done = subprocess.run(
        [sys.executable, "-c", textwrap.dedent(code)],
        capture_output=True,
        text=True,
        timeout=timeout,
        env=os.environ | environment,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def run_under_stand_in(code, **environment):
    search_path = os.pathsep.join([str(STAND_IN_FOLDER), *sys.path])
    return run_python(code, PYTHONPATH=search_path, **environment)
