"""Cross-validation: which start, and how many steps from it, best predict the held-out rows."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from fastkde._debiasing.fit import Fitter, Step
from fastkde._debiasing.folds import without_fold
from fastkde._debiasing.mixture import Mixture, blended
from fastkde._debiasing.starts import Sample
from fastkde._margins import debiasing as margins
from fastkde._model.bandwidth_matrix import BandwidthMatrix
from fastkde._util.arrays import Array


class Lead(NamedTuple):
    """Of one fit over another, in the log-likelihood of all the held-out observations."""

    total: float
    standard_error: float

    @classmethod
    def of(cls, logs: Array, rival_logs: Array, fitter: Fitter) -> "Lead":
        """For (folds, m) log-densities, each from a fit that left its fold out."""
        held_out = fitter.table.held_out
        ratios = np.nan_to_num(logs - rival_logs)
        ratios = ratios.clip(-margins.MOST_LOG_RATIO, margins.MOST_LOG_RATIO)
        total = float((held_out * ratios).sum())
        variance = float((held_out * np.square(ratios - total / held_out.sum())).sum())
        return cls(fitter.size * total, (fitter.size * variance) ** 0.5)

    @property
    def is_clear(self) -> bool:
        return self.total > margins.CLEAR_ERRORS * self.standard_error


@dataclass(frozen=True)
class Trial:
    fitter: Fitter
    width: float
    start: Mixture  # for all the folds
    steps: int
    logs: Array  # (folds, m)

    def lead_over(self, rival: "Trial") -> Lead:
        return Lead.of(self.logs, rival.logs, self.fitter)

    def refitted(self) -> Mixture:
        """To all the folds, for as many of its steps as can be afforded."""
        path = self.fitter.steps(self.start, self.fitter.table.shares)
        mixture = self.fitter.allowed(self.start)
        for step in itertools.islice(path, self.steps + 1):
            mixture = step.mixture
        return mixture

    def with_shape(self, shape: BandwidthMatrix) -> "Trial":
        fitter = replace(self.fitter, freedom="none")
        return replace(self, fitter=fitter, start=replace(self.start, shape=shape))


def best_mixture(fitters: list[Fitter], own_logs: Array) -> Mixture | None:
    """None if the estimate, whose held-out log-densities are given, is clearly better than any.

    The fitters differ only at the walls.
    """
    trials = _search(fitters, own_logs)
    if not trials:
        return None
    leader = _leader(trials)
    if Lead.of(own_logs, leader.logs, leader.fitter).is_clear:
        return None

    leads = np.array([trial.lead_over(leader).total for trial in trials])
    merits = leads + margins.OCTAVE_BONUS * np.log2([trial.width for trial in trials])
    votes = np.exp((merits - merits.max()) / margins.BLEND_TEMPERATURE)
    return _blend(trials, votes)


def _blend(trials: list[Trial], votes: Array) -> Mixture:
    """Of the fits that treat the walls as the favourite does, all with its shape.

    Where held-out rows cannot tell fits apart, their mean is closer to the truth than a choice.
    """
    favourite = trials[int(votes.argmax())]
    first = favourite.refitted()
    mixtures = [first]
    shares = [votes.max()]
    for trial, vote in zip(trials, votes, strict=True):
        is_alike = trial.fitter is favourite.fitter and trial is not favourite
        if is_alike and vote > margins.LEAST_VOTE:
            mixtures.append(trial.with_shape(first.shape).refitted())
            shares.append(vote)
    blend = blended(mixtures, np.array(shares))
    cuts = favourite.fitter.cuts
    return blend if cuts is None else cuts.in_slats(blend)


def _search(fitters: list[Fitter], own_logs: Array) -> list[Trial]:
    """From the widest start to the narrowest, while there is hope."""
    fitter = fitters[0]
    fitted = fitter.table.fitted
    whole = Sample.of(fitter.table.shares, np.logaddexp.reduce(own_logs), fitter)
    parts = [
        Sample.of(without_fold(fitted, fold), logs, fitter) for fold, logs in enumerate(own_logs)
    ]
    trials: list[Trial] = []
    for width in margins.START_WIDTHS:
        latest = _trials(fitters, whole, parts, width)
        trials += latest
        if latest and _leader(trials).lead_over(_leader(latest)).is_clear:
            break
    return trials


def _leader(trials: list[Trial]) -> Trial:
    leader, *others = trials
    for trial in others:
        if trial.lead_over(leader).total > 0:
            leader = trial
    return leader


def _trials(fitters: list[Fitter], whole: Sample, parts: list[Sample], width: float) -> list[Trial]:
    """The best stop from this width, for each fitter that can afford it."""
    first = fitters[0]
    groups = whole.groups(width, first)
    start = whole.start(groups, width, first)
    trials = []
    for fitter in fitters:
        if fitter.can_hold(start):
            paths = [fitter.steps(part.start(groups, width, first), part.shares) for part in parts]
            trials.append(_best_stop(fitter, width, start, paths))
    return [trial for trial in trials if trial is not None]


def _best_stop(
    fitter: Fitter, width: float, start: Mixture, paths: list[Iterator[Step]]
) -> Trial | None:
    """The folds' fits go in step, until they have stopped gaining."""
    least_gain = margins.LEAST_GAIN * fitter.size**0.5
    best = None
    for count, steps in enumerate(zip(*paths, strict=False)):
        trial = Trial(fitter, width, start, count, np.array([step.logs for step in steps]))
        if best is None or trial.lead_over(best).total > least_gain:
            best = trial
        elif count - best.steps >= max(margins.PATIENCE, best.steps / 2):
            break
    return best
