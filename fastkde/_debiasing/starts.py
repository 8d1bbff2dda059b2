"""Where a fit begins: an estimate like the user's, with wider kernels and fewer."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from fastkde._debiasing.fit import Fitter
from fastkde._debiasing.mixture import Mixture
from fastkde._debiasing.partition import Groups, halved
from fastkde._margins import debiasing as margins
from fastkde._model.bandwidth_matrix import times
from fastkde._util.arrays import Array


@dataclass(frozen=True)
class Sample:
    """Some of the table's folds."""

    shares: Array  # of each row
    log_scales: Array  # of a kernel at each row, beside the typical one

    @classmethod
    def of(cls, shares: Array, logs: Array, fitter: Fitter) -> Self:
        """Given their own estimate's log-density f at the rows, the scales go as f^(-1 / 2d).

        That is Abramson's law in one dimension. No row counts as lonelier than one observation.
        """
        counted = shares > 0
        least_log = logs[counted].max() - math.log(max(fitter.size, 1))
        logs = logs.clip(least_log)
        return cls(shares, (shares @ logs - logs) / (2 * fitter.base.d))

    def groups(self, width: float, fitter: Fitter) -> Groups:
        """The rows that can share a kernel, if the typical one is so many widths wide."""
        d = fitter.base.d
        spread = width * d / (d + margins.SHARING_AXES)
        if not fitter.spec.is_gaussian:
            spread *= margins.ROUGH_SHARING
        tolerances = np.square(spread * np.exp(self.log_scales))
        fewest = margins.FEWEST_KERNELS[width]

        def is_too_big(groups: Groups, variances: Array) -> Array:
            if len(variances) < fewest:
                return variances > 0
            return variances > np.minimum.reduceat(tolerances[groups.order], groups.starts)

        return halved(times(fitter.table.points, fitter.base.compact_whitening.T), is_too_big)

    def start(self, groups: Groups, width: float, fitter: Fitter) -> Mixture:
        """With a kernel for each group that has weight."""
        shares = groups.totals(self.shares)
        kept = shares > 0
        log_scales = groups.means(self.log_scales[:, None], self.shares)[kept, 0]
        return Mixture(
            centres=groups.means(fitter.table.points, self.shares)[kept],
            shares=shares[kept],
            scales=(width * np.exp(log_scales)).clip(0, max(width, fitter.data_scale)),
            shape=fitter.base,
        )
