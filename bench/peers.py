"""Other ways to the same densities, each written as its own users would for speed."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import pytest
from race import CHECKED, Call, Entry, Job, density_error


def whitened(job: Job) -> tuple[np.ndarray, np.ndarray, float]:
    """Samples and points for a unit Gaussian, and the factor on their sum. Peers get these free of charge."""
    root = np.linalg.cholesky(job.reference().H)
    data, points = (
        np.linalg.solve(root, rows.T).T.astype(rows.dtype, order="C")
        for rows in (job.data, job.points)
    )
    return data, points, math.exp(-np.log(root.diagonal() * math.sqrt(math.tau)).sum()) / job.n


def _fused(xp: Any, columns: Any, points: Any) -> Any:
    # Axis by axis over transposed samples: twice as fast as a sum over a third array axis.
    return xp.exp(
        -0.5 * sum((points[:, k, None] - columns[k]) ** 2 for k in range(len(columns)))
    ).sum(1)


def _broadcast(xp: Any, columns: Any, points: Any) -> Any:
    return xp.exp(-0.5 * ((points[:, None] - columns.T) ** 2).sum(-1)).sum(1)


def _torch_compile(job: Job) -> Call:
    torch = pytest.importorskip("torch")
    torch.compiler.reset()
    data, points, factor = whitened(job)
    compiled = torch.compile(_fused if data.shape[1] <= 16 else _broadcast, dynamic=False)
    columns = torch.from_numpy(data.T.copy() if data.shape[1] <= 16 else data.T)
    return lambda: compiled(torch, columns, torch.from_numpy(points)).double().numpy() * factor


def _jax(formula: Callable[..., Any]) -> Callable[[Job], Call]:
    def set_up(job: Job) -> Call:
        jax = pytest.importorskip("jax")
        jax.config.update("jax_enable_x64", True)
        data, points, factor = whitened(job)
        compiled, arrays = (
            jax.jit(lambda *given: formula(jax.numpy, *given)),
            jax.device_put((data.T, points)),
        )
        return lambda: np.asarray(compiled(*arrays), np.float64) * factor

    return set_up


def _matmul(library: str) -> Callable[[Job], Call]:
    def set_up(job: Job) -> Call:
        xp = pytest.importorskip(library)
        *rows, factor = whitened(job)
        data, points = map(xp.asarray, rows)
        d = data.shape[1]
        lift = max(
            0.6 * d, d - 4 * math.sqrt(2 * d)
        )  # keeps float32 from underflowing, which is both slow and wrong

        def call() -> np.ndarray:
            own, theirs, total = (
                lift - (points * points).sum(1) / 2,
                -(data * data).sum(1) / 2,
                xp.zeros_like(points[:, 0]),
            )
            for i in range(0, len(points), 512):
                for j in range(0, len(data), 1024):
                    block = points[i : i + 512] @ data[j : j + 1024].T
                    block += own[i : i + 512, None]
                    block += theirs[j : j + 1024]
                    total[i : i + 512] += xp.exp(block, out=block).sum(1)
            return np.asarray(total, np.float64) * factor * math.exp(-lift)

        return call

    return set_up


def scipy_call(job: Job) -> Call:
    from scipy.stats import gaussian_kde

    data, points = job.data.T, job.points.T
    return lambda: gaussian_kde(data, weights=job.options.get("weights"))(points)


def _sklearn(job: Job) -> Call:
    neighbors = pytest.importorskip("sklearn.neighbors")
    data, points, factor = whitened(job)
    model = neighbors.KernelDensity(kernel=job.options.get("kernel", "gaussian"), rtol=1e-6)
    volume = factor * job.n * math.tau ** (data.shape[1] / 2)
    model.fit(data)
    return lambda: np.exp(model.score_samples(points)) * volume


def _finufft(job: Job) -> Call:
    finufft = pytest.importorskip("finufft")
    data, points, factor = whitened(job)
    d, reach = data.shape[1], math.sqrt(-2 * math.log(1e-7))
    periods = (
        np.maximum(data.max(0), points.max(0)) - np.minimum(data.min(0), points.min(0)) + reach
    )
    modes = tuple(2 * math.ceil(reach * period / math.tau) + 1 for period in periods)
    angles = [
        [np.ascontiguousarray(rows[:, k] * math.tau / periods[k]) for k in range(d)]
        for rows in (data, points)
    ]
    ones = np.ones(job.n, complex)

    def call() -> np.ndarray:
        spectrum = getattr(finufft, f"nufft{d}d1")(*angles[0], ones, modes, eps=1e-7, isign=-1)
        for k, frequency in enumerate(np.ix_(*(np.arange(count) - count // 2 for count in modes))):
            spectrum *= (
                np.exp(-((frequency * math.tau / periods[k]) ** 2) / 2)
                * math.sqrt(math.tau)
                / periods[k]
            )
        return (
            getattr(finufft, f"nufft{d}d2")(*angles[1], spectrum, eps=1e-7, isign=1).real * factor
        )

    return call


def kdepy(size: int, interpolate: bool = False) -> Entry:
    """FFTKDE takes one h for all axes, as the kernel's standard deviation."""

    def set_up(job: Job) -> Call:
        from scipy.interpolate import RegularGridInterpolator

        library, data, points, d = (
            pytest.importorskip("KDEpy"),
            job.data,
            job.points,
            job.data.shape[1],
        )
        kernel = job.options.get("kernel", "gaussian")
        h = math.sqrt(
            np.diagonal(job.reference().H).mean()
            / {"gaussian": 1, "biweight": 7, "epanechnikov": 5}[kernel]
        )

        def call() -> Any:
            model = library.FFTKDE(kernel={"epanechnikov": "epa"}.get(kernel, kernel), bw=h).fit(
                data
            )
            nodes, density = model.evaluate(size if d == 1 else (size,) * d)
            nodes = nodes.reshape(-1, d)
            axes, density = (
                [np.linspace(a, b, size) for a, b in zip(nodes[0], nodes[-1], strict=True)],
                density.reshape((size,) * d),
            )
            if not interpolate:
                return axes, density
            return (
                np.interp(points[:, 0], axes[0], density)
                if d == 1
                else RegularGridInterpolator(axes, density, bounds_error=False)(points)
            )

        return call

    return (
        Entry("KDEpy + interpolation", set_up)
        if interpolate
        else Entry("KDEpy", set_up, grid_error)
    )


def _kdepy_tree(job: Job) -> Call:
    library, data, points = pytest.importorskip("KDEpy"), job.data, job.points
    widths = job.options["bandwidth"] * job.options["adaptive"]
    return lambda: library.TreeKDE(bw=widths).fit(data).evaluate(points)


def _kdepy_isj(job: Job) -> Call:
    select, data = pytest.importorskip("KDEpy.bw_selection").improved_sheather_jones, job.data
    return lambda: select(data)


def _bare_loop(job: Job) -> Call:
    kernel, h, data, points = job.options["kernel"], job.options["bandwidth"], job.data, job.points

    def call() -> np.ndarray:
        spans = np.array_split(data.T.copy() / h, math.ceil(job.n / 2**14), axis=1)
        sums = [
            sum(kernel((span - point[:, None]).T).sum() for span in spans) for point in points / h
        ]
        return np.array(sums) / (job.n * h ** data.shape[1])

    return call


def grid_error(job: Job, result: tuple[list[Any], Any]) -> float:
    """At nodes among the samples."""
    axes, density = result
    index = [
        np.searchsorted(axis, column).clip(max=len(axis) - 1)
        for axis, column in zip(axes, job.data[:CHECKED].T, strict=True)
    ]
    exact = job.reference().pdf(
        np.column_stack([axis[at] for axis, at in zip(axes, index, strict=True)])
    )
    return float(np.max(abs(density[tuple(index)] / exact - 1)))


def keops(reduction: str = "exp().sum()", dtype: str | None = None) -> Entry:
    def set_up(job: Job) -> Call:
        torch, lazy = pytest.importorskip("torch"), pytest.importorskip("pykeops.torch").LazyTensor
        *rows, factor = whitened(job)
        data, points = (
            torch.as_tensor(each.astype(dtype or each.dtype), device="cuda") for each in rows
        )

        def call() -> Any:
            exponents = -0.5 * lazy(points[:, None]).sqdist(lazy(data[None]))
            sums = (
                exponents.logsumexp(1).double().exp()
                if reduction == "logsumexp"
                else exponents.exp().sum(1).double()
            )
            return sums[:CHECKED, 0].cpu().numpy() * factor

        return call

    return Entry(f"KeOps {reduction}", set_up, density_error)


def _flash(job: Job) -> Call:
    torch, evaluate = pytest.importorskip("torch"), pytest.importorskip("flash_sd_kde.kde").kde_eval
    *rows, factor = whitened(job)
    data, points = (torch.as_tensor(each, device="cuda") for each in rows)
    volume = factor * job.n * math.tau ** (data.shape[1] / 2)
    return lambda: evaluate(data, points, 1.0)[:CHECKED].double().cpu().numpy() * volume


TORCH = Entry("torch.compile", _torch_compile)
JAX = [
    Entry("jax.jit", _jax(_fused), points=2048),
    Entry("jax.jit, broadcast", _jax(_broadcast), points=512),
]
MATMUL = [Entry("NumPy matmul", _matmul("numpy")), Entry("PyTorch matmul", _matmul("torch"))]
SCIPY = Entry("SciPy", scipy_call, points=512)
SKLEARN = Entry("scikit-learn", _sklearn, points=1000, once=True)
KDEPY_TREE = Entry("KDEpy's tree", _kdepy_tree, points=500, once=True)
KDEPY_ISJ = Entry("KDEpy", _kdepy_isj, error=None)
BARE_LOOP = Entry("a bare NumPy loop", _bare_loop)
FINUFFT = Entry("FINUFFT", _finufft)
FLASH = Entry("flash-sd-kde", _flash)
