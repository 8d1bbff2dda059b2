"""Chooses between a sum for each image and one sum that is folded axis by axis."""

import math
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from fastkde._engine import CannotRun, Engine, Purpose, check_array_code, on_behalf_of
from fastkde._margins.jobs import EXACT_RTOL
from fastkde._margins.statistics import IMAGE_SHARE
from fastkde._model.folds import Folds
from fastkde._model.jobs import PointsJob
from fastkde._model.kernel_sum import KernelSum
from fastkde._model.kernels import KernelSpec
from fastkde._model.parts import Part
from fastkde._statistics.boundary.cells import MOST_IMAGES
from fastkde._statistics.boundary.domain import Domain
from fastkde._statistics.boundary.images import image_cutoffs
from fastkde._statistics.boundary.search import ImageSearch, extent_of_images
from fastkde._tuning import statistics as tuning
from fastkde._util.arrays import Array


class Route(NamedTuple):
    """A sum, and the bounds at whose images it is still to be taken."""

    engine: Engine
    domain: Domain | None


class _Count(NamedTuple):
    """Of a point's images. Each group of widths has its own."""

    listed: float = 1.0  # for all the groups
    per_sample: float = 1.0


@dataclass(frozen=True)
class Router:
    """It affects only how long a job takes."""

    job: PointsJob
    may_fold: bool = True
    in_pairs: bool = False  # whether each pair of a point's images costs a sum
    log_size: float = 0.0  # of a point's sum; with nothing known, that of one sample's peak

    def quickest(self, engine: Engine, domain: Domain) -> Route:
        """Refuses a job whose images would make it last for hours."""
        plain = Route(engine, domain)
        if not isinstance(engine.kernel_sum.kernel, KernelSpec) or self._has_few_images(plain):
            return plain
        routes = [plain]
        folded = by_axes(engine, domain) if self.may_fold else None
        if folded is not None:
            if folded.domain is None and self._one_sum_seconds(folded) < self._search_seconds:
                return folded
            routes.append(folded)
        counts = [self._expected_images(route) for route in routes]
        if len(routes) == 1 and counts[0].listed <= tuning.FEW_IMAGES:
            return plain
        seconds = [self._seconds(*each) for each in zip(routes, counts, strict=True)]
        best = int(np.argmin(seconds))
        if counts[best].listed > tuning.FEW_IMAGES:
            _check_time(seconds[best], counts[best].listed, routes[best].engine)
        return routes[best]

    def other_than_images(self, engine: Engine, domain: Domain) -> Route | None:
        """The route by axes, if there is one and it is the quicker. Nothing is refused."""
        folded = by_axes(engine, domain) if self.may_fold else None
        if folded is None:
            return None
        plain = Route(engine, domain)
        # Far out, the images of a correlated kernel or of a derivative are too many to count.
        if folded.domain is not None:
            return folded if len(domain.bounded) > len(folded.domain.bounded) + 1 else None
        if self.job.derivatives and self.log_size < -tuning.FAR_DEPTH:
            return folded
        plain_seconds = self._seconds(plain, self._expected_images(plain))
        return folded if self._one_sum_seconds(folded) < plain_seconds else None

    def groups(self, engine: Engine, domain: Domain) -> list[Part[Engine]]:
        """The parts of a sum whose images are found apart, as wide kernels have many.

        If they have few more than the rest, the whole sum serves, with what it has prepared.
        """
        groups = engine.width_groups
        narrowest = groups[0].solver
        if len(narrowest.kernel_sum) == len(engine.kernel_sum):
            return [Part(engine)]
        is_large = len(self.job) >= tuning.FEWEST_POINTS_TO_MERGE_WIDTHS
        if not (is_large and isinstance(engine.kernel_sum.kernel, KernelSpec)):
            return groups
        most = tuning.MOST_GROWTH_IN_IMAGES * self.usual_count(narrowest, domain)
        return [Part(engine)] if self.usual_count(engine, domain) <= most else groups

    def usual_count(self, engine: Engine, domain: Domain) -> float:
        """About how many images a point has within the widest kernel's reach, itself among them."""
        points = self.job.points.subsample(tuning.POINTS_TO_COUNT)
        few = PointsJob(points, self.job.rtol, derivatives=self.job.derivatives)
        cutoffs = few.xp.full(len(few), self._cutoff(Route(engine, domain)))
        return ImageSearch.of(engine, domain, few, cutoffs).expected_count()

    @property
    def _search_seconds(self) -> float:
        return tuning.SEARCH_SECONDS_PER_AXIS * self.job.points.d

    def _cutoff(self, route: Route) -> float:
        assert route.domain is not None
        job = self.job
        log_negligible = self.log_size + math.log(IMAGE_SHARE * (job.rtol or EXACT_RTOL))
        typical = replace(job, points=route.engine.kernel_sum.samples.subsample(1))
        kernel_sum = route.engine.kernel_sum
        return float(
            image_cutoffs(kernel_sum, route.domain, typical, np.array([log_negligible]))[0]
        )

    def _most_images(self, route: Route) -> float:
        assert route.domain is not None
        kernel_sum = route.engine.kernel_sum
        _, most_cells = extent_of_images(kernel_sum, route.domain, self.job, self._cutoff(route))
        return float(most_cells.prod())

    def has_images(self, route: Route) -> bool:
        """Whether a usual point could have any that matter."""
        return self._most_images(route) > 1

    def _has_few_images(self, route: Route) -> bool:
        return self._most_images(route) <= tuning.FEW_IMAGES

    def _expected_images(self, route: Route) -> _Count:
        if route.domain is None:
            return _Count()
        engines = [group.solver for group in route.engine.width_groups]
        counts = [self.usual_count(engine, route.domain) for engine in engines]
        sizes = [len(engine.kernel_sum) for engine in engines]
        return _Count(sum(counts), float(np.average(counts, weights=sizes)))

    def _one_sum_seconds(self, route: Route) -> float:
        try:
            step = route.engine.preview(self.job)
        except CannotRun:  # another method is pinned
            return math.inf
        return step.estimates[step.method]

    def _seconds(self, route: Route, images: _Count) -> float:
        one_sum = self._one_sum_seconds(route)
        if route.domain is None:
            return one_sum
        listing = tuning.IMAGE_SECONDS_PER_AXIS * self.job.points.d * len(self.job)
        seconds = images.per_sample * one_sum + images.listed * listing
        if self.in_pairs:
            seconds *= 1 + min(images.per_sample, tuning.PARTNERS_PER_IMAGE) / 2
        return self._search_seconds + seconds


def foldable_axes(kernel_sum: KernelSum[Any], domain: Domain) -> Array:
    """Marks the bounded axes on which the kernel is a Gaussian that H ties to no other axis."""
    if not kernel_sum.kernel.is_gaussian or kernel_sum.folds is not None:
        return np.zeros(kernel_sum.samples.d, bool)
    is_alone = np.count_nonzero(kernel_sum.bandwidth.correlation, axis=0) == 1
    # A conditional's centres may lie beyond a wall.
    is_inside = ~domain.outside(kernel_sum.samples.exact_extremes).any(axis=1)
    is_foldable: Array = (domain.hard | domain.periodic) & is_alone & is_inside
    return is_foldable


def by_axes(engine: Engine, domain: Domain) -> Route | None:
    """With the sum folded along each axis that allows it; None if none does."""
    kernel_sum = engine.kernel_sum
    is_folded = foldable_axes(kernel_sum, domain)
    box = domain.only(is_folded)
    if box is None:
        return None
    folded = replace(kernel_sum, folds=Folds(box))
    key = ("folded", *box.bounded)
    return Route(
        engine.cached(key, lambda: Engine(folded, engine.settings)), domain.only(~is_folded)
    )


def _check_time(seconds: float, images: float, engine: Engine) -> None:
    advice = "the gaussian kernel with a diagonal H"
    if engine.kernel_sum.kernel.is_gaussian:
        advice = "a diagonal H"
    crowd = f"bounds: a point has about {images:.1g} images within the kernel's reach"
    remedy = (
        f'Use {advice}, as form="diagonal" gives, which folds each axis on its own. Or drop the '
        "bounds that the data do not reach, or narrow the bandwidth"
    )
    if images > MOST_IMAGES:
        raise ValueError(f"{crowd}, and the limit is {MOST_IMAGES:.0g}. {remedy}.")
    if seconds < math.inf:
        with on_behalf_of(Purpose(f"{crowd}, so this", f"each needs its own sum. {remedy}")):
            check_array_code(seconds, np, engine.settings)
