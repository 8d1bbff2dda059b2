"""Other ways to the same densities, each written as its own users would for speed."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pytest
from race import CHECKED_POINTS, Call, Entry, Workload, grid_error
from scipy.interpolate import RegularGridInterpolator
from scipy.stats import gaussian_kde

MOST_FUSED_AXES = 16  # beyond these, a loop over the axes compiles too slowly
MATMUL_POINTS = 512  # in one block
MATMUL_SAMPLES = 1024
BARE_LOOP_SAMPLES = 2**14
SKLEARN_RTOL = 1e-6
FINUFFT_ERROR = 1e-7
KDEPY_NAMES = {"gaussian": "gaussian", "biweight": "biweight", "epanechnikov": "epa"}
KERNEL_VARIANCES = {"gaussian": 1, "biweight": 1 / 7, "epanechnikov": 1 / 5}


class Whitened(NamedTuple):
    """A workload for a unit Gaussian. Peers get this free of charge."""

    data: np.ndarray
    points: np.ndarray
    factor: float  # turns a sum of exponentials into the density

    @classmethod
    def of(cls, workload: Workload) -> "Whitened":
        root = np.linalg.cholesky(workload.reference().H)

        def whiten(rows: np.ndarray) -> np.ndarray:
            return np.linalg.solve(root, rows.T).T.astype(rows.dtype, order="C")

        log_volume = np.log(root.diagonal() * math.sqrt(math.tau)).sum()
        factor = math.exp(-log_volume) / workload.n
        return cls(whiten(workload.data), whiten(workload.points), factor)

    @property
    def d(self) -> int:
        return self.data.shape[1]

    @property
    def jacobian(self) -> float:
        """Turns a density in whitened coordinates into one in the data's."""
        return self.factor * len(self.data) * math.tau ** (self.d / 2)


def _fused(xp: Any, columns: Any, points: Any) -> Any:
    # Axis by axis over transposed samples: twice as fast as a sum over a third array axis.
    squares = sum((points[:, k, None] - columns[k]) ** 2 for k in range(len(columns)))
    return xp.exp(-0.5 * squares).sum(1)


def _broadcast(xp: Any, columns: Any, points: Any) -> Any:
    squares = ((points[:, None] - columns.T) ** 2).sum(-1)
    return xp.exp(-0.5 * squares).sum(1)


def _torch_compile(workload: Workload) -> Call:
    torch = pytest.importorskip("torch")
    torch.compiler.reset()
    whitened = Whitened.of(workload)
    is_fused = whitened.d <= MOST_FUSED_AXES
    compiled = torch.compile(_fused if is_fused else _broadcast, dynamic=False)
    columns = torch.from_numpy(whitened.data.T.copy() if is_fused else whitened.data.T)
    points = torch.from_numpy(whitened.points)
    return lambda: compiled(torch, columns, points).double().numpy() * whitened.factor


def _jax(formula: Callable[..., Any], workload: Workload) -> Call:
    jax = pytest.importorskip("jax")
    jax.config.update("jax_enable_x64", True)
    whitened = Whitened.of(workload)
    compiled = jax.jit(functools.partial(formula, jax.numpy))
    columns, points = jax.device_put((whitened.data.T, whitened.points))
    return lambda: np.asarray(compiled(columns, points), np.float64) * whitened.factor


def _matmul(library: str, workload: Workload) -> Call:
    xp = pytest.importorskip(library)
    whitened = Whitened.of(workload)
    data = xp.asarray(whitened.data)
    points = xp.asarray(whitened.points)
    # About the largest exponent's size. It keeps float32 from underflow, which is slow and wrong.
    lift = max(0.6 * whitened.d, whitened.d - 4 * math.sqrt(2 * whitened.d))

    def call() -> np.ndarray:
        point_terms = lift - (points * points).sum(1) / 2
        sample_terms = -(data * data).sum(1) / 2
        total = xp.zeros_like(points[:, 0])
        for i in range(0, len(points), MATMUL_POINTS):
            chunk = slice(i, i + MATMUL_POINTS)
            for j in range(0, len(data), MATMUL_SAMPLES):
                span = slice(j, j + MATMUL_SAMPLES)
                block = points[chunk] @ data[span].T
                block += point_terms[chunk, None]
                block += sample_terms[span]
                total[chunk] += xp.exp(block, out=block).sum(1)
        return np.asarray(total, np.float64) * whitened.factor * math.exp(-lift)

    return call


def _scipy(workload: Workload) -> Call:
    data = workload.data.T
    points = workload.points.T
    return lambda: gaussian_kde(data, weights=workload.options.get("weights"))(points)


def _sklearn(workload: Workload) -> Call:
    neighbors = pytest.importorskip("sklearn.neighbors")
    whitened = Whitened.of(workload)
    kernel = workload.options.get("kernel", "gaussian")
    model = neighbors.KernelDensity(kernel=kernel, rtol=SKLEARN_RTOL).fit(whitened.data)
    return lambda: np.exp(model.score_samples(whitened.points)) * whitened.jacobian


def _finufft(workload: Workload) -> Call:
    """To the spectrum, times the Gaussian's, and back, on a torus too large for it to wrap."""
    finufft = pytest.importorskip("finufft")
    data, points, factor = whitened = Whitened.of(workload)
    cutoff = math.sqrt(-2 * math.log(FINUFFT_ERROR))
    both = np.vstack([data, points])
    periods = np.ptp(both, axis=0) + cutoff
    modes = tuple(2 * math.ceil(cutoff * period / math.tau) + 1 for period in periods)
    sample_angles = np.ascontiguousarray((data * math.tau / periods).T)
    point_angles = np.ascontiguousarray((points * math.tau / periods).T)
    ones = np.ones(workload.n, complex)
    forward = getattr(finufft, f"nufft{whitened.d}d1")
    backward = getattr(finufft, f"nufft{whitened.d}d2")

    def call() -> np.ndarray:
        spectrum = forward(*sample_angles, ones, modes, eps=FINUFFT_ERROR, isign=-1)
        indices = np.ix_(*(np.arange(count) - count // 2 for count in modes))
        for index, period in zip(indices, periods, strict=True):
            frequency = index * math.tau / period
            spectrum *= np.exp(-(frequency**2) / 2) * math.sqrt(math.tau) / period
        return backward(*point_angles, spectrum, eps=FINUFFT_ERROR, isign=1).real * factor

    return call


def _kdepy_grid(size: int, workload: Workload) -> Call:
    """FFTKDE takes one h for all axes, as the kernel's standard deviation."""
    library = pytest.importorskip("KDEpy")
    data = workload.data
    d = data.shape[1]
    kernel = workload.options.get("kernel", "gaussian")
    h = math.sqrt(np.diagonal(workload.reference().H).mean() * KERNEL_VARIANCES[kernel])

    def call() -> tuple[list[np.ndarray], np.ndarray]:
        model = library.FFTKDE(kernel=KDEPY_NAMES[kernel], bw=h).fit(data)
        nodes, density = model.evaluate(size if d == 1 else (size,) * d)
        nodes = nodes.reshape(-1, d)
        axes = list(np.linspace(nodes[0], nodes[-1], size).T)
        return axes, density.reshape((size,) * d)

    return call


def _kdepy_interpolated(size: int, workload: Workload) -> Call:
    grid = _kdepy_grid(size, workload)
    points = workload.points

    def call() -> np.ndarray:
        axes, density = grid()
        if len(axes) == 1:
            return np.interp(points[:, 0], axes[0], density)
        return RegularGridInterpolator(axes, density, bounds_error=False)(points)

    return call


def kdepy(size: int) -> Entry:
    return Entry("KDEpy", functools.partial(_kdepy_grid, size), grid_error)


def kdepy_interpolated(size: int) -> Entry:
    return Entry("KDEpy + interpolation", functools.partial(_kdepy_interpolated, size))


def _kdepy_tree(workload: Workload) -> Call:
    library = pytest.importorskip("KDEpy")
    data = workload.data
    points = workload.points
    widths = workload.options["bandwidth"] * workload.options["adaptive"]
    return lambda: library.TreeKDE(bw=widths).fit(data).evaluate(points)


def _kdepy_isj(workload: Workload) -> Call:
    select = pytest.importorskip("KDEpy.bw_selection").improved_sheather_jones
    return functools.partial(select, workload.data)


def _bare_loop(workload: Workload) -> Call:
    kernel = workload.options["kernel"]
    h = workload.options["bandwidth"]
    data = workload.data
    points = workload.points
    n, d = data.shape

    def call() -> np.ndarray:
        spans = np.array_split(data.T.copy() / h, math.ceil(n / BARE_LOOP_SAMPLES), axis=1)
        sums = [
            sum(kernel((span - point[:, None]).T).sum() for span in spans) for point in points / h
        ]
        return np.array(sums) / (n * h**d)

    return call


def keops(reduction: str = "exp().sum()", dtype: str | None = None) -> Entry:
    def set_up(workload: Workload) -> Call:
        torch = pytest.importorskip("torch")
        lazy = pytest.importorskip("pykeops.torch").LazyTensor
        whitened = Whitened.of(workload)
        arithmetic = dtype or whitened.data.dtype
        data = torch.as_tensor(whitened.data.astype(arithmetic), device="cuda")
        points = torch.as_tensor(whitened.points.astype(arithmetic), device="cuda")

        def call() -> np.ndarray:
            exponents = -0.5 * lazy(points[:, None]).sqdist(lazy(data[None]))
            if reduction == "logsumexp":
                sums = exponents.logsumexp(1).double().exp()
            else:
                sums = exponents.exp().sum(1).double()
            return sums[:CHECKED_POINTS, 0].cpu().numpy() * whitened.factor

        return call

    return Entry(f"KeOps {reduction}", set_up)


def _flash(workload: Workload) -> Call:
    torch = pytest.importorskip("torch")
    evaluate = pytest.importorskip("flash_sd_kde.kde").kde_eval
    whitened = Whitened.of(workload)
    data = torch.as_tensor(whitened.data, device="cuda")
    points = torch.as_tensor(whitened.points, device="cuda")

    def call() -> np.ndarray:
        density = evaluate(data, points, 1.0)
        return density[:CHECKED_POINTS].double().cpu().numpy() * whitened.jacobian

    return call


TORCH = Entry("torch.compile", _torch_compile)
JAX_FUSED = Entry("jax.jit", functools.partial(_jax, _fused), points=2048)
JAX_BROADCAST = Entry("jax.jit, broadcast", functools.partial(_jax, _broadcast), points=512)
NUMPY_MATMUL = Entry("NumPy matmul", functools.partial(_matmul, "numpy"))
TORCH_MATMUL = Entry("PyTorch matmul", functools.partial(_matmul, "torch"))
SCIPY = Entry("SciPy", _scipy, points=512)
SKLEARN = Entry("scikit-learn", _sklearn, points=1000, once=True)
KDEPY_TREE = Entry("KDEpy's tree", _kdepy_tree, points=500, once=True)
KDEPY_ISJ = Entry("KDEpy", _kdepy_isj, error=None)
BARE_LOOP = Entry("a bare NumPy loop", _bare_loop)
FINUFFT = Entry("FINUFFT", _finufft)
FLASH = Entry("flash-sd-kde", _flash)
