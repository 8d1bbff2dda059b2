"""What a domain's walls ask of the shape of H."""

import numpy as np

from fastkde._bandwidth.forms import Form
from fastkde._bandwidth.observations import Observations
from fastkde._model.bandwidth_matrix import BandwidthMatrix


def default_form(observations: Observations) -> Form:
    domain = observations.domain
    if domain is None or np.count_nonzero(~domain.hard) > 1:
        return "full"
    return "diagonal"


def suited_to_walls(bandwidth: BandwidthMatrix, observations: Observations) -> BandwidthMatrix:
    """Folding a correlated kernel at a wall would skew the corners."""
    domain = observations.domain
    return bandwidth if domain is None else bandwidth.decoupled(domain.hard)
