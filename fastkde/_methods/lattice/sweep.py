"""Samples or points sorted along the first whitened axis, so that each patch can find its own."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from fastkde._methods.lattice.patches import Patch, whitening_error
from fastkde._methods.ordering import rough_argsort, sorting_slack
from fastkde._methods.workspace import Workspace
from fastkde._model.coordinates import Coordinates
from fastkde._util.arrays import Array, namespace


@dataclass(frozen=True, kw_only=True)
class Sweep:
    order: Array
    keys: Array  # their places along that axis, in that order
    slack: float  # how far a key may be off, relative to its size

    @classmethod
    def of(cls, coordinates: Coordinates, workspace: Workspace) -> Self:
        keys = workspace.whitened(coordinates, axes=1)[0]
        order = rough_argsort(keys.copy())
        slack = sorting_slack(len(coordinates)) + 2 * whitening_error(workspace.kernel_sum)
        return cls(order=order, keys=keys.take(order), slack=slack)

    def near(self, patch: Patch) -> Array:
        """The indices of those that may lie in the patch."""
        size_of_keys = float(np.abs([patch.lower, patch.upper]).sum())
        margin = self.slack * size_of_keys + 2 * patch.cell_size
        ends = namespace(self.keys).asarray([patch.lower[0] - margin, patch.upper[0] + margin])
        start, stop = self.keys.searchsorted(ends).tolist()
        return self.order[start:stop]
