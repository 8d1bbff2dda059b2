"""The public estimator: its signatures and their documentation. All else is delegated."""

from __future__ import annotations  # so that help() shows the types by their names

from collections.abc import Callable
from dataclasses import replace
from typing import Any, Self, SupportsIndex, overload

import numpy as np

from fastkde._api import delivery, fitting, regression, storage
from fastkde._api.hints import (
    ArrayLike,
    Axes,
    Bounds,
    EffectiveSize,
    FilePath,
    Items,
    LikeData,
    PerAxis,
    Seed,
    Tensor,
    Values,
    at_points,
)
from fastkde._api.tracking import Tracked
from fastkde._engine import Explanation, warn_of_fallback
from fastkde._inputs import frameworks, missing, options, parsing, regions
from fastkde._model.coordinates import Coordinates
from fastkde._model.forms import Form
from fastkde._model.kernels import KernelLike, as_kernel
from fastkde._model.settings import BackendName
from fastkde._statistics import marginals
from fastkde._statistics.distribution import distribution_of
from fastkde._statistics.estimate import Estimate
from fastkde._util.arrays import Array, Computing

_FLOAT64 = np.dtype(np.float64)


class KDE:
    """A kernel density estimate, f(x) = sum_i w_i K(H^(-1/2) (X_i - x)) / (|H|^(1/2) sum_i w_i).

    It is immutable, and may be shared between threads. Results come back in the array library and
    on the device of `points`, or of the data for a method that takes none. They are float32 only
    if both the data and the points are. If the data have column names, labelled arguments are
    matched to them by name.

    A column of dates or durations is read exactly, in seconds (since 1970 in UTC, for dates). Its
    points, bounds and bandwidth may be times, or else seconds, and its density is per second.

    Args:
        data: (n, d) samples, or (n,) in one dimension: an array, a list, a data frame, or a
            mapping from names to columns.
        bandwidth: "auto", which suits one H to the shape of the data, or the name of another rule
            (see `select_bandwidth`); a length h in the data's units, for H = h^2 I; (d,) lengths,
            one for each axis; or the (d, d) matrix H.
        form: For a rule: "full", "diagonal", or "scalar" for h^2 I, which also serves constant
            columns and n <= d. None leaves it to the rule.
        adjust: Multiplies the kernel's width, and so H by its square.
        kernel: A kernel's name, a `Kernel`, or a function K(u).
        weights: (n,) non-negative importance weights. A series is aligned with the data's index.
            Text names a column of the data, which is then not an axis.
        counts: How many times each row was observed: (n,) whole numbers, or a column's name. All
            results are those of repeating the rows.
        n_eff: The effective number of samples, for the rule and for `stderr`. "chain" finds it from
            the autocorrelation of the rows, taken in order.
        bounds: For each axis, None or (low, high), with None for an open end. A bare pair if d = 1.
            Or `{axis: (low, high)}`, by name or position, for the axes that have bounds.
        periodic: The axes whose bounds wrap around. The others reflect.
        log: The axes to smooth in log space, on which the data must be positive. There the
            bandwidth and H are in natural logarithms. All else stays in the data's units.
        dropna: Leave out the rows with a missing value in the data, `weights` or `counts`.
            Results for each sample are NaN there.
        adaptive: True for Abramson's square-root law, or (n,) factors on each sample's bandwidth.
        rtol: Every density is within `rtol * f + atol` of the exact sum, however far out. Defaults
            to 1e-6, or 1e-4 for float32 data. 0 sums every pair in float64.
        atol: Lets tails below this density be skipped.
        backend: "numpy" (the reference), "numba", "cupy", or "auto" to choose for each call.
        threads: How many CPU threads to use. By default, all that the process may run on.
        progress: Show a bar with the time left, on standard error or in a notebook.

    Raises:
        TypeError: For an argument of the wrong type, such as text where numbers are needed, or an
            array that JAX is tracing. The methods raise it likewise.
        ValueError: If the data are empty, not finite or outside a hard bound; if an argument is
            out of range, or does not match the data's shape or labels; if a rule cannot serve
            these data; or for a tensor that tracks a gradient which `logpdf` cannot pass on. The
            message names the argument.

    >>> kde = KDE([0.0, 1.0, 3.0], bandwidth=0.5)
    >>> kde.pdf([0.0, 2.0]).round(4)
    array([0.302 , 0.0721])
    """

    _tracked: Tracked | None = None  # the data, bandwidth and weights that track gradients

    @frameworks.eager
    def __init__(
        self,
        data: ArrayLike,
        bandwidth: str | PerAxis = "auto",
        *,
        form: Form | None = None,
        adjust: float = 1.0,
        kernel: KernelLike = "gaussian",
        weights: ArrayLike | str | None = None,
        counts: ArrayLike | str | None = None,
        n_eff: EffectiveSize = None,
        bounds: Bounds = None,
        periodic: Axes = (),
        log: Axes = (),
        dropna: bool = False,
        adaptive: bool | ArrayLike = False,
        rtol: float | None = None,
        atol: float = 0.0,
        backend: BackendName = "auto",
        threads: int | None = None,
        progress: bool = False,
    ) -> None:
        kernel = as_kernel(kernel)
        settings = fitting.as_settings(backend, threads, progress)
        tracked = Tracked.among(data, bandwidth, weights)
        if tracked is not None:
            tracked.check_no_rule(bandwidth)
            data, bandwidth, weights = tracked.detached(data, bandwidth, weights)
        imported = frameworks.imported(data, "data")
        with Computing(imported):
            observations = fitting.observed(
                imported,
                kernel,
                settings,
                bandwidth=bandwidth,
                form=form,
                weights=weights,
                counts=counts,
                n_eff=n_eff,
                bounds=bounds,
                periodic=periodic,
                log=log,
                dropna=dropna,
            )
            estimate = fitting.fitted(
                observations,
                bandwidth=bandwidth,
                form=form,
                adjust=adjust,
                adaptive=adaptive,
                rtol=rtol,
                atol=atol,
            )
        self._adopt(estimate, observations.samples, frameworks.exporter(data))
        if tracked is not None:
            tracked.check_plain(estimate, observations.samples)
            self._tracked = tracked
            self._distribution = tracked.guarding(distribution_of(estimate))

    @property
    @frameworks.eager
    def data(self) -> LikeData:
        """The kernels' centres: the samples, unless this is a conditional or is debiased.

        Returns:
            Shape (n, d), read-only, without the rows that `dropna` left out. A periodic axis is
            wrapped into its bounds, and a `log` axis may differ in its last digits. Times are
            seconds, unless d = 1.

        >>> KDE([0.0, None, 3.0], dropna=True).data
        array([[0.],
               [3.]])
        """
        with self._on_data():
            table = self._estimate.samples
            if self._estimate.log_axes is not None:
                table = Coordinates(self._distribution.in_data_units(table.rounded))
            return delivery.as_data(table, self._samples, self._like_data())

    @property
    @frameworks.eager
    def weights(self) -> LikeData:
        """Each row's share of the estimate: its weight times its count, over the total.

        Returns:
            Shape (n,), read-only, in float64. They add up to 1.

        >>> KDE([0.0, 1.0, 3.0], weights=[1, 1, 2]).weights
        array([0.25, 0.25, 0.5 ])
        """
        with self._on_data():
            return self._like_data().in_float64().read_only(self._estimate.shares)

    @property
    @frameworks.eager
    def H(self) -> Array:
        """The bandwidth matrix, which for the Gaussian kernel is its covariance.

        Returns:
            A new (d, d) NumPy array. On a `log` axis it is in natural logarithms, and on an axis of
            times in seconds.

        >>> KDE([[0, 0], [1, 2]], bandwidth=[2, 3]).H
        array([[4., 0.],
               [0., 9.]])
        """
        return self._estimate.bandwidth.H

    @property
    def n(self) -> int:
        """The size of the data.

        Returns:
            The number of rows, whatever their weights and counts, less any that `dropna` left out.

        >>> KDE([0.0, 1.0, 3.0]).n
        3
        """
        return len(self._estimate.samples)

    @property
    def d(self) -> int:
        """The dimension of the data.

        Returns:
            The number of coordinates in a sample or a point.

        >>> KDE([[0, 0], [1, 2], [2, 1]]).d
        2
        """
        return self._estimate.samples.d

    @property
    @frameworks.eager
    def n_eff(self) -> float:
        """The effective number of samples, which the rules and `stderr` use in place of n.

        Returns:
            What the argument `n_eff` gave. By default (sum w)^2 / sum w^2 over the observations,
            which is their number if the weights are equal.

        >>> round(KDE([0.0, 1.0, 3.0], weights=[1, 1, 2]).n_eff, 3)
        2.667
        """
        with self._on_data():
            return self._estimate.n_eff

    @property
    def names(self) -> parsing.Names:
        """The data's column names, by which labelled arguments are matched.

        Returns:
            A tuple with a name for each axis, or None if the data had none.

        >>> import pandas as pd
        >>> KDE(pd.DataFrame({"x": [0, 1], "y": [2, 5]}), bandwidth=1.0).names
        ('x', 'y')
        """
        return self._samples.names

    @at_points
    def pdf(self, points: ArrayLike) -> Values:
        """The density.

        Args:
            points: Shape (..., d), or (m,) in one dimension.

        Returns:
            Shape (...), within `rtol * f + atol`. A point with a NaN gives NaN, and one that is
            infinite or beyond a hard bound gives 0.

        Raises:
            ValueError: If the points do not match the data's columns, or track a gradient.

        >>> KDE([0.0, 1.0, 3.0], bandwidth=0.5).pdf([0.0, 2.0]).round(4)
        array([0.302 , 0.0721])
        """
        logs = self._quick_logpdf(points)
        if logs is None:
            return self._density_at(points, self._distribution.pdf)
        with np.errstate(all="ignore"):
            return np.exp(logs)

    @at_points
    def logpdf(self, points: ArrayLike) -> Values:
        """The logarithm of the density, finite even where the density underflows.

        PyTorch can differentiate it twice in the points; and in the data, the weights and a numeric
        bandwidth, if the kernel is the Gaussian with no bounds, `log` axes or `adaptive`.

        Args:
            points: Shape (..., d), or (m,) in one dimension.

        Returns:
            Shape (...). It is -inf where the density is exactly 0, and NaN at a point with a NaN.

        Raises:
            ValueError: If the points do not match the data's columns; for a higher-order kernel;
                if a kernel function makes the density negative; or if a gradient is required of a
                kernel that has no `log_gradient`.

        >>> KDE([0.0, 1.0, 3.0], bandwidth=0.5).logpdf([100.0]).round(1)
        array([-18819.3])
        """
        logs = self._quick_logpdf(points)
        if logs is not None:
            return logs
        if frameworks.tracks_gradient(points) or (self._tracked and self._tracked.is_recording):
            return self._differentiable_logpdf(points)
        return self._density_at(points, self._distribution.logpdf)

    @frameworks.eager
    def logpdf_loo(self) -> LikeData:
        """The log-density at each sample, with that sample left out and H fixed.

        Returns:
            One for each row of the data as given, with NaN where `dropna` left it out. With
            `counts`, one of the row's observations is left out.

        Raises:
            ValueError: If fewer than two samples have weight; for a higher-order kernel; or if a
                kernel function makes the density negative.

        >>> KDE([0.0, 1.0, 3.0], bandwidth=0.5).logpdf_loo().round(2)
        array([-2.92, -2.92, -8.92])
        """
        with self._on_data():
            scores = missing.for_given_rows(self._distribution.logpdf_loo(), self._samples)
            return self._like_data().values(scores)

    @frameworks.eager
    def grid(
        self, size: PerAxis = 256, extent: PerAxis | None = None
    ) -> tuple[list[LikeData], LikeData]:
        """The density on a regular grid, within `rtol * (f + one average sample's peak)`.

        Args:
            size: The number of nodes, two or more, for all axes or for each.
            extent: (d, 2) first and last nodes. By default, a box that holds nearly all the mass,
                less any long tail that would hide the bulk; the nodes of a `log` axis are then
                evenly spaced in their logarithms.

        Returns:
            `axes` and `density`, where `density[i, j]` is the density at
            `(axes[0][i], axes[1][j])`. The axes are float64, or for times datetime64 (in UTC, if
            they have a zone) or timedelta64.

        Raises:
            TypeError: If a size is not an integer.
            ValueError: If `size` or `extent` does not match the data's columns; if an axis has
                under two nodes, or ends that are not finite and rising; or if the grid would
                take more than half the memory.

        >>> (x,), density = KDE([0.0, 1.0, 3.0], bandwidth=0.5).grid(3, extent=(0, 2))
        >>> x, density.round(3)
        (array([0., 1., 2.]), array([0.302, 0.302, 0.072]))
        """
        destination = self._like_data()
        with self._on_data():
            extent = regions.extent_in_seconds(extent, self._samples)
            axes, density = self._distribution.grid(size, extent, self.names)
            return delivery.as_axes(axes, self._samples, destination), destination.values(density)

    @at_points
    def gradient(self, points: ArrayLike) -> Array:
        """The gradient of the density.

        Args:
            points: Shape (..., d), or (m,) in one dimension.

        Returns:
            Shape (..., d), within `rtol` of the sum of the terms' sizes.

        Raises:
            ValueError: If the points do not match the data's columns, or track a gradient; or for
                the uniform kernel or a kernel function.

        >>> KDE([0.0], bandwidth=1.0).gradient([1.0]).round(3)
        array([[-0.242]])
        """
        return self._at(points, self._distribution.gradient)

    @at_points
    def hessian(self, points: ArrayLike) -> Array:
        """The second derivatives of the density.

        Args:
            points: Shape (..., d), or (m,) in one dimension.

        Returns:
            Shape (..., d, d), within `rtol` of the sum of the terms' sizes.

        Raises:
            ValueError: If the points do not match the data's columns, or track a gradient; if
                d > 64; or unless the kernel is the Gaussian, the biweight or the triweight.

        >>> KDE([0.0], bandwidth=1.0).hessian([0.0]).round(3)
        array([[[-0.399]]])
        """
        return self._at(points, self._distribution.hessian)

    @at_points
    def log_gradient(self, points: ArrayLike) -> Array:
        """The gradient of `logpdf`, accurate even where the density underflows.

        Args:
            points: Shape (..., d), or (m,) in one dimension.

        Returns:
            Shape (..., d). It is NaN where the density is exactly 0.

        Raises:
            ValueError: If the points do not match the data's columns, or track a gradient; or for
                the uniform kernel, a higher-order kernel or a kernel function.

        >>> KDE([0.0], bandwidth=1.0).log_gradient([100.0]).round(1)
        array([[-100.]])
        """

        def slopes_at(at: Coordinates) -> Array:
            _, slopes = self._distribution.logpdf_and_gradient(at)
            return slopes

        return self._at(points, slopes_at)

    @at_points
    def stderr(self, points: ArrayLike) -> Values:
        """The standard error of `pdf`, for `n_eff` independent samples. It leaves out the bias.

        Args:
            points: Shape (..., d), or (m,) in one dimension.

        Returns:
            Shape (...).

        Raises:
            ValueError: If the points do not match the data's columns, or track a gradient; or if
                fewer than two samples have weight.

        >>> KDE([0.0, 1.0, 3.0], bandwidth=0.5).stderr([2.0]).round(3)
        array([0.036])
        """
        return self._at(points, self._distribution.stderr)

    # A tensor is array-like too, so the order of these decides.
    @overload
    def regress(self, values: ArrayLike, points: Tensor) -> Tensor: ...  # type: ignore[overload-overlap]
    @overload
    def regress(self, values: ArrayLike, points: ArrayLike) -> Values: ...
    @frameworks.eager
    def regress(self, values: ArrayLike, points: ArrayLike) -> Any:
        """Kernel regression: the mean of `values`, weighted by each sample's term at a point.

        Args:
            values: Shape (n,) or (n, k), with a row for each of the data's, of either sign. One-hot
                columns give class probabilities. A series or a frame is aligned with the data's
                index.
            points: Shape (..., d), or (m,) in one dimension.

        Returns:
            Shape (...) or (..., k), within `rtol` times the largest size in that column of
            `values`, even where the density underflows. It is NaN where the density is exactly 0,
            and at a point with a NaN. `atol` plays no part.

        Raises:
            ValueError: If `values` are not finite, or do not match the data's rows; if the points
                do not match the data's columns; if either tracks a gradient; for a debiased
                estimate; or for a conditional that has dropped or repeated rows.

        >>> KDE([0.0, 1.0, 3.0], bandwidth=0.5).regress([10, -10, 4], [0.5, 2.0, 100.0]).round(2)
        array([ 0.  , -2.98,  4.  ])
        """
        return regression.regress(self._distribution, self._samples, values, points)

    @at_points
    def cdf(self, points: ArrayLike) -> Values:
        """The distribution function, P(X_1 <= x_1, ..., X_d <= x_d).

        Args:
            points: Shape (..., d), or (m,) in one dimension. Entries may be infinite.

        Returns:
            Shape (...), within an absolute error of `max(rtol, 1e-10)`.

        Raises:
            ValueError: If the points do not match the data's columns, or track a gradient; for a
                kernel function; or if d > 1, unless the kernel is the Gaussian (with a diagonal H
                above d = 3) or a product kernel with a diagonal H.

        >>> KDE([0.0, 1.0, 3.0], bandwidth=0.5).cdf([1.0]).round(3)
        array([0.492])
        """
        return self._at(points, self._distribution.cdf)

    # A tensor is array-like too, so the order of these decides.
    @overload
    def mass(self, low: Tensor, high: ArrayLike | None) -> Tensor: ...  # type: ignore[overload-overlap]
    @overload
    def mass(self, low: ArrayLike | None, high: Tensor) -> Tensor: ...  # type: ignore[overload-overlap]
    @overload
    def mass(self, low: ArrayLike | None, high: ArrayLike | None) -> Values: ...
    @frameworks.eager
    def mass(self, low: ArrayLike | None, high: ArrayLike | None) -> Any:
        """The probability of each of some boxes.

        Args:
            low: The lower corners: shape (..., d), or (m,) in one dimension. None or an infinite
                entry is an open end.
            high: The upper corners, which broadcast with `low`. On a periodic axis, an interval
                with two finite ends may cross the seam, as in (350, 370) degrees.

        Returns:
            Shape (...), within an absolute error of `max(rtol, 1e-10)`.

        Raises:
            ValueError: If the corners do not match the data's columns, do not broadcast or track
                a gradient; if `low` exceeds `high`; for a kernel function; or if d > 1, unless
                the kernel is the Gaussian (with a diagonal H above d = 3) or a product kernel
                with a diagonal H.

        >>> KDE([0.0], bandwidth=1.0).mass([-1.0, None], 1.0).round(3)
        array([0.683, 0.841])
        """
        return delivery.in_boxes(low, high, self._samples, self._distribution.mass)

    @frameworks.eager
    def ppf(self, q: ArrayLike) -> LikeData:
        """In one dimension, the quantile function: the inverse of `cdf`.

        Args:
            q: Probabilities, of any shape.

        Returns:
            The quantiles, of the same shape, in float64 or as times. Their `cdf` is within 1e-9 of
            `q`. An infinite time is NaT.

        Raises:
            ValueError: If d > 1; if `q` is not from 0 to 1; or for a higher-order kernel or a
                kernel function.

        >>> KDE([0.0], bandwidth=1.0).ppf([0.025, 0.975]).round(2)
        array([-1.96,  1.96])
        """
        with self._on_data():
            asked = parsing.as_probabilities(q, "q")
            quantiles = self._distribution.ppf(asked.ravel())
            return self._like_data().along(
                quantiles.reshape(asked.shape), self._samples.time_axis(0)
            )

    @frameworks.eager
    def interval(self, prob: float = 0.95) -> LikeData:
        """In one dimension, the highest-density region: the shortest set with this much mass.

        Args:
            prob: The share of the mass.

        Returns:
            Shape (k, 2): the ends of its stretches, ascending, in float64 or as times. One that
            crosses a periodic seam ends past the upper bound, as `mass` takes it. A plateau is
            taken whole.

        Raises:
            TypeError: If `prob` is not one number.
            ValueError: If d > 1; if `prob` is not strictly between 0 and 1; or for a higher-order
                kernel or a kernel function.

        >>> KDE([0.0], bandwidth=1.0).interval(0.95).round(2)
        array([[-1.96,  1.96]])
        """
        with self._on_data():
            ends = self._distribution.interval(options.as_number(prob, "prob"))
            return self._like_data().along(ends, self._samples.time_axis(0))

    @frameworks.eager
    def levels(self, probs: ArrayLike) -> LikeData:
        """For each probability, the height t such that the region where f >= t has that mass.

        Args:
            probs: Probabilities, of any shape.

        Returns:
            The heights, in float64 and of the same shape. Each is within 1%; or, where a sliver
            of mass spans more height than that, its region's mass is within
            0.01 sqrt(p (1 - p)) of p.

        Raises:
            ValueError: If `probs` is not from 0 to 1; if a level cannot be resolved for a
                probability outside 0.001 to 0.999; if float64 cannot hold a level; or for a
                higher-order kernel or a kernel function.

        >>> KDE([0.0], bandwidth=1.0).levels([0.5, 0.95]).round(2)
        array([0.32, 0.06])
        """
        with self._on_data():
            asked = parsing.as_probabilities(probs, "probs")
            heights = self._distribution.levels(asked.ravel())
            return self._like_data().in_float64().values(heights.reshape(asked.shape))

    @frameworks.eager
    def sample(self, size: SupportsIndex, rng: Seed = None) -> LikeData:
        """Independent draws from the estimate.

        Args:
            size: How many to draw.
            rng: A seed or a `numpy.random.Generator`. By default, each call draws afresh. For
                data on a GPU it seeds a generator there, so the draws differ from the host's.

        Returns:
            Shape (size, d). Times are seconds, unless d = 1.

        Raises:
            TypeError: If `size` is not an integer.
            ValueError: If `size` is negative; or for a higher-order kernel or a kernel function.

        >>> KDE([[0, 0], [1, 2]], bandwidth=0.5).sample(5, rng=0).shape
        (5, 2)
        """
        with self._on_data():
            count = parsing.as_count(size, "size", least=0)
            draws = self._distribution.draws(count, np.random.default_rng(rng))
            return delivery.as_positions(draws, self._samples, self._like_data())

    @frameworks.eager
    def marginal(self, axes: Axes) -> Self:
        """The true marginal over some of the axes. It keeps their block of H, and runs no rule.

        Args:
            axes: One or several positions or column names. An integer is always a position.

        Returns:
            A `KDE` with those axes, in that order.

        Raises:
            TypeError: If `axes` holds booleans.
            ValueError: If `axes` is empty, or an axis is unknown or repeated; for a kernel
                function; for the radial triangular or exponential kernel; or for a product kernel
                other than the Gaussian, unless H is diagonal.

        >>> KDE([[0, 0], [1, 2]], bandwidth=[2, 3]).marginal(1).H
        array([[9.]])
        """
        kept = parsing.as_axes(axes, self._samples, "axes")
        if not kept:
            raise ValueError("axes: is empty. Name at least one axis to keep.")
        with self._on_data():
            return self._derived(marginals.marginal(self._estimate, kept), kept)

    @frameworks.eager
    def conditional(self, values: Items) -> Self:
        """The distribution of the other axes, given the values of some.

        Args:
            values: `{axis: value}`, where an axis is a position or a column's name; or a series.

        Returns:
            A `KDE` with the other axes, in their order.

        Raises:
            TypeError: If `values` is neither a mapping nor a series.
            ValueError: If no axis or every axis is fixed, or one is unknown; if a value is not
                finite, or the density is 0 there; for a higher-order kernel or a kernel function;
                for the radial cosine, triangular or exponential kernel; or for a product kernel
                other than the Gaussian, unless H is diagonal.

        >>> kde = KDE([[0, 0], [5, 9]], bandwidth=1.0)
        >>> kde.conditional({0: 5.0}).ppf([0.5]).round(2)
        array([9.])
        """
        given, point = regions.as_condition(values, self._samples)
        kept = [axis for axis in range(self.d) if axis not in given]
        with self._on_data():
            return self._derived(self._distribution.conditional(given, point), kept)

    @frameworks.eager
    def debiased(self) -> Self:
        """An estimate with less bias, and usually closer to the true density.

        The kernels are widened, and their centres, weights, widths and common shape are then fitted
        to the data for as long as held-out samples gain by it. The result is repeatable.

        Returns:
            A `KDE` with the same kernel and bounds, but other centres, weights, local widths and H.
            It refuses what needs the centres to be the observations: `stderr`, `logpdf_loo`,
            `entropy`, `regress` and `debiased`.

        Raises:
            ValueError: For a higher-order kernel or a kernel function, or if this estimate is
                debiased already.

        >>> kde = KDE(np.random.default_rng(0).standard_normal(2000), bandwidth=0.4)
        >>> kde.pdf([0.0]).round(2), kde.debiased().pdf([0.0]).round(2)
        (array([0.37]), array([0.4]))
        """
        from fastkde._debiasing import debiased  # slow to load, and seldom needed

        with self._on_data():
            return self._derived(debiased(self._estimate), list(range(self.d)))

    @frameworks.eager
    def modes(self) -> LikeData:
        """The local maxima that climbs from the samples reach. A plateau gives one.

        Returns:
            Shape (k, d), the highest first. Times are seconds, unless d = 1.

        Raises:
            ValueError: For the uniform kernel, a higher-order kernel or a kernel function.

        >>> KDE([1.0, 2.0, 9.0], bandwidth=1.0).modes().round(2)
        array([[1.5],
               [9. ]])
        """
        with self._on_data():
            return delivery.as_positions(
                self._distribution.modes(), self._samples, self._like_data()
            )

    @frameworks.eager
    def entropy(self) -> float:
        """An estimate of the differential entropy, from `logpdf_loo`.

        It is minus the weighted mean of those scores, except that a sample far from all others is
        scored by a wider kernel, so that it cannot blow the result up.

        Returns:
            The entropy in nats.

        Raises:
            ValueError: If fewer than two samples have weight; for a higher-order kernel; or if a
                kernel function makes the density negative.

        >>> round(KDE([0.0, 1.0], bandwidth=1.0).entropy(), 3)
        1.419
        """
        with self._on_data():
            return self._distribution.entropy()

    @frameworks.eager
    def explain(self, points: ArrayLike) -> Explanation:
        """How `pdf(points)` would run. It sums nothing.

        Args:
            points: Shape (..., d), or (m,) in one dimension.

        Returns:
            An object with `backend`, `method` ("all pairs", "pruned tiles" or "lattice"), the
            arithmetic's `dtype`, and the `reason` for the choice.

        Raises:
            ValueError: If the points do not match the data's columns, or track a gradient.

        >>> KDE([0.0, 1.0, 3.0], backend="numpy").explain([2.0]).method
        'all pairs'
        """
        return delivery.report_on(points, self._samples, self._distribution.explain)

    @frameworks.eager
    def verify(self, points: ArrayLike) -> float:
        """Check `pdf(points)` against the reference, which sums every pair in float64.

        Up to 256 of the points are checked, those of lowest density among them.

        Args:
            points: Shape (..., d), or (m,) in one dimension.

        Returns:
            The largest relative error, beyond `atol`. Where terms can cancel, it is relative to
            the sum of their magnitudes.

        Raises:
            ValueError: If the points do not match the data's columns, or track a gradient.

        >>> KDE([0.0, 1.0, 3.0], rtol=1e-8).verify([0.5, 2.0]) <= 1e-8
        True
        """
        return delivery.report_on(points, self._samples, self._distribution.largest_error)

    @frameworks.eager
    def save(self, path: FilePath) -> None:
        """Write the estimate to one file, atomically. `fastkde.load` reads it on any machine.

        Args:
            path: The file to create or replace. No suffix is added.

        Raises:
            ValueError: For a kernel function, or the marginal of a compact radial kernel, both of
                which `pickle` can keep; or if a column's name is neither text nor a number.
            OSError: If the file cannot be written. An older file is then left as it was.

        >>> KDE([0.0, 1.0, 3.0]).save("model.fastkde")
        """
        storage.write(path, self.__getstate__())

    def __repr__(self) -> str:
        return f"KDE(n={self.n}, d={self.d}, kernel={self._estimate.kernel!r})"

    def __getstate__(self) -> storage.Model:
        self._refuse_gradients()
        estimate = self._estimate.on_host()
        samples = replace(self._samples, coordinates=estimate.samples)
        return storage.Model(estimate, samples)

    def __setstate__(self, model: storage.Model) -> None:
        self._adopt(model.estimate, model.samples, export=None)

    def _adopt(
        self, estimate: Estimate, given: parsing.ParsedArray, export: frameworks.Export | None
    ) -> None:
        """`given` tells the form in which the data came. Its coordinates are not read."""
        self._estimate = estimate
        self._distribution = distribution_of(estimate)
        self._export = export
        self._samples = parsing.ParsedArray(
            estimate.samples,
            dtype=given.dtype,
            names=given.names,
            shape=(len(estimate.samples),),
            index=given.index,
            times=given.times,
            kept=given.kept,
        )

    def _derived(self, estimate: Estimate, axes: list[int]) -> Self:
        """For an estimate over some of these axes."""
        self._refuse_gradients()
        given = self._samples.of_axes(axes)
        has_same_rows = len(estimate.samples) == self.n and not estimate.is_debiased
        if not has_same_rows:
            given = replace(given, index=None, kept=None)
        derived = object.__new__(type(self))
        derived._adopt(estimate, given, self._export)
        return derived

    def _quick_logpdf(self, points: Any) -> Any:
        """For a few points that need no conversion, as in a sampler's inner loop; else None."""
        if type(points) is not np.ndarray or points.dtype is not _FLOAT64:
            return None
        shortcut = self._distribution.shortcut
        if shortcut is None:
            return None
        d = self._estimate.samples.table.shape[1]  # quicker than the property
        shape = parsing.shape_of_values(points.shape, d)
        if shape is None:
            return None
        logs = shortcut.logs(points)
        return None if logs is None else logs.reshape(shape)[()]

    def _differentiable_logpdf(self, points: Any) -> Any:
        from fastkde._api import tensors  # which imports PyTorch

        return tensors.logpdf(self._estimate, self._samples, self._tracked, points)

    def _refuse_gradients(self) -> None:
        if self._tracked is not None:
            self._tracked.refuse()

    def _at(self, points: Any, compute: Callable[[Coordinates], Array]) -> Any:
        read = self._estimate.passes.read
        return delivery.at_points(points, self._samples, read, lambda at, _: compute(at))

    def _density_at(self, points: Any, compute: delivery.AtPoints) -> Any:
        return delivery.at_points(points, self._samples, self._estimate.read_points, compute)

    def _like_data(self) -> delivery.Destination:
        self._refuse_gradients()
        return delivery.like_data(self._samples, self._export)

    def _on_data(self) -> Computing:
        return Computing(self._estimate.samples.table)


@frameworks.eager
def load(path: FilePath) -> KDE:
    """Read a file that `KDE.save` wrote. No code in the file is run.

    Args:
        path: The file.

    Returns:
        The estimate, with its samples on the host. Its methods without points give NumPy arrays.

    Raises:
        ValueError: If the file is not a saved estimate, is damaged, or has a newer format.
        OSError: If the file cannot be opened.

    >>> KDE([0.0, 1.0, 3.0]).save("model.fastkde")
    >>> load("model.fastkde").n
    3
    """
    model = storage.read(path)
    warn_of_fallback(model.estimate.settings)
    kde = object.__new__(KDE)
    kde.__setstate__(model)
    return kde
