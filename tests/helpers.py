"""What many tests share: the accuracy rules as assertions, and ways to reach each backend."""

import json
import os
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import pytest

from fastkde import KDE, Kernel
from fastkde._engine.planner import forcing
from fastkde._util import cuda

DATA = Path(__file__).parent / "data"
METHODS = ["all pairs", "pruned tiles", "lattice"]
needs_gpu = pytest.mark.skipif(cuda.fault() is not None, reason=f"no GPU: {cuda.fault()}")
COMPILED = ["numba", pytest.param("cupy", marks=[needs_gpu, pytest.mark.gpu])]


def stored(name):
    return json.loads((DATA / f"{name}.json").read_text())


def emulated(backend):
    """Whether CUDA runs on a CPU stand-in here, which is too slow for large jobs."""
    return backend == "cupy" and getattr(cuda.cupy(), "ON_CPU", False)


def random_matrix(rng, d, h=1.0):
    root = np.eye(d) + 0.4 * rng.standard_normal((d, d)) / np.sqrt(d)
    return h * h * root @ root.T


def assert_logs_close(found, exact, rtol, log_peak):
    """Accuracy rule 1, in log space."""
    eps = np.finfo(np.float32 if rtol >= 1e-4 else np.float64).eps
    finite = np.isfinite(exact)
    np.testing.assert_array_equal(found[~finite], exact[~finite])
    found, exact = found[finite], exact[finite]
    allowed = (rtol or 1e-12) + 16 * eps * abs(exact - log_peak) + np.finfo(found.dtype).eps * abs(exact)
    assert (abs(found - exact) <= allowed).all(), f"{np.max(abs(found - exact) / allowed):.3g} times the tolerance"


def log_peak(kde, kernel="gaussian"):
    kernel = kernel if isinstance(kernel, Kernel) else Kernel(kernel)
    return kernel.shape(kde.d).log_normaliser - np.linalg.slogdet(kde.H)[1] / 2


def assert_meets_rules(data, points, bandwidth, backend, methods=(None,), rtols=(None,), **options):
    """Checks `pdf` and, where it exists, `logpdf` against the reference."""
    kernel = options.get("kernel", "gaussian")
    kernel = kernel if isinstance(kernel, Kernel) else Kernel(kernel)
    reference, signed = KDE(data, bandwidth, backend="numpy", **options), kernel.vanishing_moments > 1
    wide = points.astype(np.float64) if points.dtype == np.float32 else points
    exact, peak = reference.pdf(wide), log_peak(reference, kernel)
    sizes, exact_logs = exact, None if signed else reference.logpdf(wide)
    if signed:
        magnitude = options | {"kernel": lambda u: abs(kernel(u))}
        sizes = KDE(data, reference.H, backend="numpy", **magnitude).pdf(wide)
    for method in methods:
        for rtol in rtols:
            kde = KDE(data, bandwidth, backend=backend, rtol=rtol, **options)
            rtol = rtol if rtol is not None else 1e-4 if data.dtype == np.float32 else 1e-6
            with forcing(method):
                values, logs = kde.pdf(points), None if signed else kde.logpdf(points)
            info, eps = np.finfo(values.dtype), np.finfo(np.float32 if rtol >= 1e-4 else np.float64).eps
            shown = (sizes > info.tiny) & (sizes < info.max)
            allowed = ((rtol or 1e-12) + 16 * eps * abs(np.log(sizes[shown]) - peak) + info.eps) * sizes[shown]
            excess = np.max(abs(values[shown] - exact[shown]) / allowed, initial=0)
            assert excess <= 1, f"{method}, rtol={rtol}: {excess:.3g} times the tolerance"
            assert (abs(values[sizes <= info.tiny]) <= 2 * info.tiny).all()
            if not signed:
                assert_logs_close(logs, exact_logs, rtol, peak)


def run_python(code, timeout=120, **environment):
    """Runs code in a fresh interpreter, and returns what it printed."""
    command = [sys.executable, "-c", textwrap.dedent(code)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=timeout, env=os.environ | environment)
    assert done.returncode == 0, done.stderr
    return done.stdout
