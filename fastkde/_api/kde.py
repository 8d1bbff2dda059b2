"""The public estimator. It converts arguments and results, and delegates the rest."""

import functools
import os
from collections.abc import Callable, Hashable, Mapping
from dataclasses import replace
from typing import Any, Self

import numpy as np

from fastkde import _bandwidth
from fastkde._api import storage
from fastkde._bandwidth.descent import Form
from fastkde._bandwidth.moments import effective_size
from fastkde._engine import Explanation, warn_of_fallback
from fastkde._inputs import frameworks, parsing
from fastkde._inputs.bandwidths import as_bandwidth
from fastkde._model.bandwidth_matrix import BandwidthMatrix
from fastkde._model.coordinates import Coordinates
from fastkde._model.kernels import Kernel, KernelLike, as_kernel
from fastkde._model.settings import BackendName, Settings
from fastkde._statistics import derivatives, grids, leave_one_out, marginals, probabilities, stderr
from fastkde._statistics.boundary.bounds import as_domain
from fastkde._statistics.boundary.domain import Domain
from fastkde._statistics.estimate import Estimate
from fastkde._statistics.levels import levels
from fastkde._statistics.modes import modes
from fastkde._statistics.sampling import draw
from fastkde._util.arrays import Array, Computing, namespace, to_device

_SINGLE, _DOUBLE = np.dtype(np.float32), np.dtype(np.float64)


class KDE:
    """A kernel density estimate, f(x) = sum_i w_i K(H^(-1/2) (X_i - x)) / (|H|^(1/2) sum_i w_i).

    It is immutable, and may be shared between threads. Results come back in the array library and on
    the device of `points`, and are float32 only if both the data and the points are.

    Args:
        data: (n, d) samples, or (n,) in one dimension: an array, a list or a data frame.
        bandwidth: The name of a rule (see `select_bandwidth`); a length h in the data's units, for
            H = h^2 I; (d,) lengths, one for each axis; or the (d, d) matrix H.
        kernel: A kernel's name, a `Kernel`, or a function K(u).
        weights: (n,) non-negative importance weights.
        bounds: For each axis, None or (low, high), with None for an open end. A bare pair if d = 1.
        periodic: The axes whose bounds wrap around. The others reflect.
        adaptive: True for Abramson's square-root law, or (n,) factors on each sample's bandwidth.
        rtol: Every density is within `rtol * f + atol` of the exact sum, however far out. Defaults to
            1e-6, or 1e-4 for float32 data. 0 sums every pair in float64.
        atol: Lets tails below this density be skipped.
        backend: "numpy" (the reference), "numba", "cupy", or "auto" to choose for each call.
        threads: How many CPU threads to use. By default, all that the process may run on.
        progress: Show a bar on standard error.

    >>> kde = KDE([0.0, 1.0, 3.0], bandwidth=0.5)
    >>> kde.pdf([0.0, 2.0]).round(4)
    array([0.302 , 0.0721])
    >>> kde.logpdf([100.0]).round(1)
    array([-18819.3])
    """

    @frameworks.eager
    def __init__(
        self,
        data: Any,
        bandwidth: Any = "scott",
        *,
        kernel: KernelLike = "gaussian",
        weights: Any = None,
        bounds: Any = None,
        periodic: Any = (),
        adaptive: Any = False,
        rtol: float | None = None,
        atol: float = 0.0,
        backend: BackendName = "auto",
        threads: int | None = None,
        progress: bool = False,
    ) -> None:
        kernel = as_kernel(kernel)
        settings = Settings(
            backend,
            None if threads is None else parsing.as_count(threads, "threads"),
            bool(progress),
        )
        warn_of_fallback(settings)
        export = frameworks.exporter(data)
        data = frameworks.imported(data, "data")
        with Computing(data):
            samples = parsing.as_samples(data)
            rtol, atol = parsing.as_tolerances(rtol, atol, samples.dtype)
            weights = parsing.as_weights(weights, samples)
            domain = as_domain(bounds, periodic, samples)
            factors = (
                None
                if isinstance(adaptive, bool | np.bool_)
                else parsing.as_factors(adaptive, samples)
            )
            matrix = _bandwidth_for(samples, weights, bandwidth, kernel, domain, settings)
            rule = bandwidth if isinstance(bandwidth, str) else None
            estimate = Estimate(
                samples.coordinates,
                weights,
                matrix,
                kernel,
                rtol,
                atol,
                settings,
                domain,
                factors,
                rule,
            )
            if domain is not None:
                estimate = replace(estimate, samples=estimate.wrapped(samples.coordinates))
            if factors is None and adaptive:
                estimate = replace(estimate, local_scales=leave_one_out.abramson_factors(estimate))
        self._adopt(estimate, samples.dtype, samples.names, export)

    def _adopt(
        self, estimate: Estimate, dtype: np.dtype[Any], names: parsing.Names, export: Any = None
    ) -> Self:
        self._estimate, self._export = estimate, export
        self._samples = parsing.ParsedArray(
            estimate.samples, dtype, names, (len(estimate.samples),)
        )
        return self

    def _derived(self, estimate: Estimate, axes: list[int]) -> Self:
        names = self.names and tuple(self.names[axis] for axis in axes)
        return object.__new__(type(self))._adopt(estimate, self._samples.dtype, names, self._export)

    def _for_numpy(self) -> Self:
        """The same estimate, answering in NumPy arrays."""
        plain = self._export is None and self._estimate.xp is np
        return self if plain else object.__new__(type(self))._adopt(*self.__getstate__())

    def _refitted(self, axes: list[int], bandwidth: Any = None) -> Self:
        """A new estimate from some of the columns, with a fresh rule or the given numbers' block.

        With no `bandwidth`, it is chosen as this estimate's own was.
        """
        whole = self._estimate
        choice = whole.rule if bandwidth is None else bandwidth
        rows = whole.samples.of_columns(axes)
        domain = whole.domain and whole.domain.of_axes(axes)
        with self._on_data():
            if isinstance(choice, str):
                # Errors name a column by its place in the whole data.
                names = tuple((self.names or range(self.d))[axis] for axis in axes)
                samples = replace(self._samples, coordinates=rows, names=names)
                matrix = _bandwidth_for(
                    samples, whole.weights, choice, whole.kernel, domain, whole.settings
                )
            else:
                numbers = (
                    whole.bandwidth if choice is None else as_bandwidth(choice, self.d, self.names)
                )
                matrix = numbers.block(axes).for_kernel(whole.kernel.spec(len(axes)))
        rule = choice if isinstance(choice, str) else None
        return self._derived(
            replace(whole, samples=rows, bandwidth=matrix, domain=domain, rule=rule), axes
        )

    def __getstate__(self) -> tuple[Estimate, np.dtype[Any], parsing.Names]:
        return self._estimate.on_host(), self._samples.dtype, self.names

    def __setstate__(self, state: tuple[Estimate, np.dtype[Any], parsing.Names]) -> None:
        self._adopt(*state)

    def __repr__(self) -> str:
        return f"KDE(n={self.n}, d={self.d}, kernel={self._estimate.kernel!r})"

    @property
    @frameworks.eager
    def H(self) -> Array:
        """The (d, d) bandwidth matrix, as a NumPy array."""
        return self._estimate.bandwidth.H

    @property
    def n(self) -> int:
        """The number of samples."""
        return len(self._estimate.samples)

    @property
    def d(self) -> int:
        """The number of dimensions."""
        return self._estimate.samples.d

    @property
    @frameworks.eager
    def n_eff(self) -> float:
        """The effective number of samples, (sum w)^2 / sum w^2."""
        with self._on_data():
            return effective_size(self._estimate.weights, self.n)

    @property
    def names(self) -> parsing.Names:
        """The data's column names, if it had any."""
        return self._samples.names

    @frameworks.eager
    def pdf(self, points: Any) -> Any:
        """The density: (..., d) -> (...), and in one dimension also (m,) -> (m,).

        A point with a NaN gives NaN, and an infinite point 0.
        """
        if (logs := self._quick_logpdf(points)) is not None:
            with np.errstate(all="ignore"):
                return np.exp(logs)
        return self._at(points, self._estimate.pdf)

    @frameworks.eager
    def logpdf(self, points: Any) -> Any:
        """The logarithm of the density, finite even where the density underflows.

        For PyTorch points that require a gradient, the result is differentiable.
        """
        if (logs := self._quick_logpdf(points)) is not None:
            return logs
        if frameworks.tracks_gradient(points):
            from fastkde._api.autograd import logpdf_of_points

            return logpdf_of_points(self._estimate, self._samples, points)
        return self._at(points, lambda rows, _: self._estimate.logpdf(rows))

    @frameworks.eager
    def logpdf_loo(self) -> Any:
        """(n,): the log-density at each sample, with that sample left out and H fixed."""
        with self._on_data():
            return self._like_data(leave_one_out.logpdf_loo(self._estimate))

    @frameworks.eager
    def grid(self, size: Any = 256, extent: Any = None) -> tuple[list[Any], Any]:
        """The density on a regular grid, within `rtol * (f + one average sample's peak)`.

        Args:
            size: The number of nodes, for all axes or for each.
            extent: (d, 2) first and last nodes. By default, a box that holds nearly all the mass.

        Returns:
            `axes` and `density`, where `density[i, j]` is the density at `(axes[0][i], axes[1][j])`.
        """
        with self._on_data():
            axes = grids.grid_axes(self._estimate, size, extent, self.names)
            density = grids.grid_density(self._estimate, axes)
            return [self._coordinates(axis, _DOUBLE) for axis in axes], self._like_data(density)

    @frameworks.eager
    def gradient(self, points: Any) -> Any:
        """The density's gradient: (..., d) -> (..., d)."""
        return self._at(points, lambda rows, _: derivatives.derivative(self._estimate, rows, 1))

    @frameworks.eager
    def hessian(self, points: Any) -> Any:
        """The density's second derivatives: (..., d) -> (..., d, d)."""
        return self._at(points, lambda rows, _: derivatives.derivative(self._estimate, rows, 2))

    @frameworks.eager
    def log_gradient(self, points: Any) -> Any:
        """The gradient of `logpdf`, stable far in the tails. NaN where the density is exactly 0."""
        return self._at(points, lambda rows, _: derivatives.log_slope(self._estimate, rows)[1])

    @frameworks.eager
    def stderr(self, points: Any) -> Any:
        """The standard error of `pdf` for independent samples. It leaves out the bias."""
        return self._at(points, lambda rows, _: stderr.standard_error(self._estimate, rows))

    @frameworks.eager
    def cdf(self, points: Any) -> Any:
        """The mass at or below each point on every axis, within `max(rtol, 1e-10)`."""

        def compute(rows: Coordinates, _: object) -> Array:
            law = probabilities.Probabilities.of(self._estimate, "cdf", self._estimate.rtol)
            return law.cdf(law.local(rows))

        return self._at(points, compute)

    @frameworks.eager
    def mass(self, low: Any, high: Any) -> Any:
        """The mass in the boxes from `low` to `high`, which broadcast and may be infinite. See `cdf`."""
        export = frameworks.exporter(low) or frameworks.exporter(high)
        low = frameworks.imported(low, "low")
        high = frameworks.imported(high, "high")
        with Computing(low, high, self._estimate.samples.value):
            boxes, shape = parsing.as_boxes(low, high, self._samples)
            law = probabilities.Probabilities.of(self._estimate, "mass", self._estimate.rtol)
            values = law.mass(*(law.local(corner.coordinates) for corner in boxes))
            return self._like_points(values.reshape(shape), boxes[0], export)

    @frameworks.eager
    def ppf(self, q: Any) -> Any:
        """In one dimension, the inverse of `cdf`."""
        with self._on_data():
            q = parsing.as_probabilities(q, "q")
            return self._coordinates(
                probabilities.ppf(self._estimate, q.ravel()).reshape(q.shape), _DOUBLE
            )

    @frameworks.eager
    def levels(self, probs: Any) -> Any:
        """For each probability, the height t such that the region where f >= t holds that much mass."""
        with self._on_data():
            probs = parsing.as_probabilities(probs, "probs")
            return self._like_data(
                levels(self._estimate, probs.ravel()).reshape(probs.shape), _DOUBLE
            )

    @frameworks.eager
    def sample(self, size: int, rng: Any = None) -> Any:
        """(size, d) independent draws. `rng` is a seed or a `numpy.random.Generator`."""
        with self._on_data():
            size = parsing.as_count(size, "size", least=0)
            return self._coordinates(draw(self._estimate, size, np.random.default_rng(rng)))

    @frameworks.eager
    def marginal(self, axes: Any) -> Self:
        """The estimate's true marginal over the given axes, in that order. It keeps their block of H."""
        if not (kept := parsing.as_axes(axes, self._samples, "axes")):
            raise ValueError("axes: is empty. Name at least one axis to keep.")
        with self._on_data():
            return self._derived(marginals.marginal(self._estimate, kept), kept)

    @frameworks.eager
    def conditional(self, values: Mapping[Hashable, float]) -> Self:
        """The estimate over the other axes, given `{axis: value}`."""
        given, point = parsing.as_condition(values, self._samples)
        with self._on_data():
            estimate = marginals.conditional(self._estimate, given, point)
            return self._derived(estimate, [axis for axis in range(self.d) if axis not in given])

    @frameworks.eager
    def modes(self) -> Any:
        """(k, d): the local maxima that climbs from the samples reach, highest first. A plateau gives one."""
        with self._on_data():
            return self._coordinates(modes(self._estimate))

    @frameworks.eager
    def entropy(self) -> float:
        """The differential entropy in nats: minus the weighted mean of `logpdf_loo`."""
        with self._on_data():
            return leave_one_out.entropy(self._estimate)

    @frameworks.eager
    def explain(self, points: Any) -> Explanation:
        """How `pdf(points)` would run: `.backend`, `.method`, `.dtype` and `.reason`. Sums nothing."""
        points = frameworks.imported(points, "points")
        with Computing(points, self._estimate.samples.value):
            rows = parsing.as_points(points, self._samples).coordinates
            return self._estimate.explain(rows)

    @frameworks.eager
    def verify(self, points: Any) -> float:
        """The largest relative error of `pdf(points)` against the reference, beyond `atol`.

        Up to 256 of the points are checked, those of lowest density among them. Where terms can
        cancel, the error is relative to the sum of their magnitudes.
        """
        points = frameworks.imported(points, "points")
        with Computing(points, self._estimate.samples.value):
            rows = parsing.as_points(points, self._samples).coordinates
            return stderr.largest_error(self._estimate, rows)

    @frameworks.eager
    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the estimate to one file, atomically. `fastkde.load` reads it on any machine."""
        storage.write(path, *self.__getstate__())

    def _quick_logpdf(self, points: Any) -> Any:
        """For a few points that need no conversion, as in a sampler's inner loop; else None."""
        if type(points) is not np.ndarray or points.dtype is not _DOUBLE:
            return None
        d = self._estimate.samples.value.shape[1]
        shortcut = self._estimate.shortcut
        if shortcut is None or (shape := parsing.shape_of_values(points.shape, d)) is None:
            return None
        logs = shortcut.logs(points)
        return None if logs is None else logs.reshape(shape)[()]

    def _on_data(self) -> Computing:
        return Computing(self._estimate.samples.value)

    def _dtype(self, other: np.dtype[Any]) -> np.dtype[Any]:
        return parsing.result_dtype(self._samples.dtype, other)

    def _at(self, points: Any, compute: Callable[[Coordinates, np.dtype[Any]], Array]) -> Any:
        if frameworks.tracks_gradient(points):
            raise ValueError(
                "points: require a gradient, which only logpdf passes on. Use logpdf(points).exp(), or detach them."
            )
        export, points = frameworks.exporter(points), frameworks.imported(points, "points")
        with Computing(points, self._estimate.samples.value):
            table = parsing.as_points(points, self._samples)
            values = compute(table.coordinates, self._dtype(table.dtype))
            return self._like_points(
                values.reshape((*table.shape, *values.shape[1:])), table, export
            )

    def _like_points(self, values: Array, points: parsing.ParsedArray, export: Any) -> Any:
        return _delivered(
            to_device(values, namespace(points.coordinates.value)),
            self._dtype(points.dtype),
            export,
        )

    def _like_data(self, values: Array, dtype: np.dtype[Any] | None = None) -> Any:
        return _delivered(
            to_device(values, self._estimate.xp), dtype or self._dtype(_SINGLE), self._export
        )

    def _coordinates(self, values: Array, dtype: np.dtype[Any] | None = None) -> Any:
        """Like the data too, but never narrowed to suit their library."""
        export = self._export and functools.partial(self._export, coordinates=True)
        return _delivered(
            to_device(values, self._estimate.xp), dtype or self._dtype(_SINGLE), export
        )


def _bandwidth_for(
    samples: parsing.ParsedArray,
    weights: Array | None,
    choice: Any,
    kernel: Kernel,
    domain: Domain | None,
    settings: Settings,
) -> BandwidthMatrix:
    if not isinstance(choice, str):
        return as_bandwidth(choice, samples.coordinates.d, samples.names).for_kernel(
            kernel.spec(samples.coordinates.d)
        )

    samples = (
        samples
        if domain is None
        else replace(samples, coordinates=domain.unrolled(samples.coordinates, weights))
    )
    # Folding a correlated kernel at a wall would skew the corners.
    uncorrelated = domain is not None and (~domain.hard).sum() <= 1
    matrix = _bandwidth.select(
        samples, weights, choice, "diagonal" if uncorrelated else "full", kernel, settings
    )
    return (matrix.decoupled(domain.hard) if domain else matrix).for_kernel(
        kernel.spec(samples.coordinates.d)
    )


def _delivered(values: Array, dtype: np.dtype[Any], export: Any) -> Any:
    values = values.astype(dtype, order="C", copy=False)
    return export(values) if export else values[()]


@frameworks.eager
def load(path: str | os.PathLike[str]) -> KDE:
    """Read a file that `KDE.save` wrote. The samples come back on the host."""
    estimate, dtype, names = storage.read(path)
    warn_of_fallback(estimate.settings)
    return object.__new__(KDE)._adopt(estimate, dtype, names)


@frameworks.eager
def select_bandwidth(
    data: Any,
    method: str,
    *,
    weights: Any = None,
    form: Form = "full",
    kernel: KernelLike = "gaussian",
    backend: BackendName = "auto",
) -> Array:
    """Choose the (d, d) bandwidth matrix H from the data.

    Args:
        data: As for `KDE`.
        method: "scott" or "silverman" (rules of thumb); "plugin" (two-stage); "scv", "lscv" or "mlcv"
            (smoothed, least-squares or likelihood cross-validation); in one dimension also "sj" or "isj".
        weights: (n,) importance weights.
        form: "full", "diagonal", or "scalar" for h^2 I.
        kernel: H is chosen for the Gaussian, then rescaled to give this kernel the same variance.
        backend: As for `KDE`.

    >>> select_bandwidth([0.0, 1.0, 2.0, 4.0], "scott").round(3)
    array([[1.675]])
    """
    if not isinstance(method, str):
        raise TypeError(f"method: expected a rule's name, got {type(method).__name__}.")
    settings = Settings(backend)
    warn_of_fallback(settings)
    data = frameworks.imported(data, "data")
    with Computing(data):
        samples = parsing.as_samples(data)
        weights = parsing.as_weights(weights, samples)
        return _bandwidth.select(samples, weights, method, form, as_kernel(kernel), settings).H
