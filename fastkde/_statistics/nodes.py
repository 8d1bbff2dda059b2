"""Nodes along one axis that resolve every kernel, and skip the gaps between them."""

import math

import numpy as np

from fastkde._util.arrays import Array


def nodes_near(
    centres: Array, local_scales: Array, step: float, cutoff: float, most: int
) -> Array | None:
    """Sorted nodes, at most `a * step` apart within `a * cutoff` of a centre with local scale `a`.

    Components whose scales lie in one octave take their nodes from the multiples of one spacing.
    Spacings double from octave to octave, so that components which overlap share their nodes.

    Returns:
        None if there would be more than `most`.
    """
    origin = np.median(centres)
    least_scale = local_scales.min()
    finest_spacing = least_scale * step
    octaves = np.floor(np.log2(local_scales / least_scale))

    multiples: list[Array] = []  # of the finest spacing, for each octave
    for octave in np.unique(octaves):
        members = octaves == octave
        stride = 2.0**octave
        spacing = stride * finest_spacing
        nearest = np.unique(np.rint((centres[members] - origin) / spacing))
        radius = math.ceil(local_scales[members].max() * cutoff / spacing) + 1
        room = most - sum(len(found) for found in multiples)
        nearby = _whole_numbers_near(nearest, radius, room)
        if nearby is None:
            return None
        multiples.append(stride * nearby)
    return np.unique(origin + finest_spacing * np.concatenate(multiples))


def _whole_numbers_near(middles: Array, radius: int, most: int) -> Array | None:
    """Those within `radius` of any of some ascending whole numbers; None if over `most`."""
    # Each middle adds a run that ends at `middle + radius` and starts after the run before it.
    lengths = np.minimum(np.diff(middles, prepend=-np.inf), 2 * radius + 1)
    if lengths.sum() > most:
        return None
    counts = lengths.astype(np.int64)
    steps_from_end = np.repeat(counts.cumsum(), counts) - np.arange(1, counts.sum() + 1)
    return np.repeat(middles + radius, counts) - steps_from_end
