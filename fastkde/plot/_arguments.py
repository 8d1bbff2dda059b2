"""The arguments that several pictures take."""

from typing import Any

from fastkde._api import estimate_of, on_host
from fastkde._api.kde import KDE
from fastkde._inputs import parsing
from fastkde._util.arrays import Array


def as_kde(given: Any, picture: str, d: int) -> KDE:
    """A `KDE` of `d` dimensions that answers in NumPy arrays."""
    kde = given if isinstance(given, KDE) else KDE(given)
    if kde.d != d:
        dimensions = "1 dimension" if d == 1 else f"{d} dimensions"
        raise ValueError(
            f"kde: {picture} draws {dimensions}, not {kde.d}. Take a marginal, or use corner."
        )
    return on_host(kde)


def check_no_log_axes(kde: KDE, picture: str) -> None:
    if estimate_of(kde).log_axes is not None:
        raise ValueError(
            f"log: {picture} does not draw an estimate with log axes. Pass the logarithms as the "
            "data, or use scatter."
        )


def as_probs(given: Any) -> Array:
    probs = parsing.as_probabilities(given, "probs").ravel()
    if not len(probs):
        raise ValueError("probs: is empty. Give at least one share of the mass.")
    return probs
