"""What a rule is told of the estimate whose bandwidth it chooses."""

from dataclasses import dataclass

from fastkde._inputs.parsing import ParsedArray
from fastkde._model.kernels import Kernel
from fastkde._model.settings import Settings
from fastkde._statistics.boundary.domain import Domain
from fastkde._util.arrays import Array


@dataclass(frozen=True, kw_only=True)
class Observations:
    """All but the bandwidth, in the coordinates in which the samples are smoothed."""

    samples: ParsedArray
    weights: Array | None  # each row's, times its count
    kernel: Kernel
    settings: Settings
    domain: Domain | None = None  # None if the support is all of space
    counts: Array | None = None  # how many observations each row stands for; None if one
    n_eff: float | None = None  # None leaves it to the weights and the counts
