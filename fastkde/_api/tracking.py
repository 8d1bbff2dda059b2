"""A `KDE` that is made from tensors which track gradients. Only its `logpdf` passes them on."""

import sys
from dataclasses import dataclass
from typing import Any, Self, cast

from fastkde._inputs import frameworks
from fastkde._inputs.parsing import ParsedArray
from fastkde._statistics.autodiff.fitted import departure
from fastkde._statistics.autodiff.passes import Arguments
from fastkde._statistics.distribution import Distribution
from fastkde._statistics.estimate import Estimate

# These report on a calculation, and give no number that a loss could be made of.
_REPORTS = ("explain", "largest_error")


@dataclass(frozen=True)
class Tracked:
    """Copies of those arguments that track gradients, in their place in the graph."""

    tensors: Arguments

    @classmethod
    def among(cls, data: Any, bandwidth: Any, weights: Any) -> Self | None:
        if "torch" not in sys.modules:
            return None
        given = Arguments(data=data, bandwidth=bandwidth, weights=weights)
        tensors = Arguments._make(each.clone() if _is_tracked(each) else None for each in given)
        return None if tensors.is_empty else cls(tensors)

    @property
    def is_recording(self) -> bool:
        """Not so under `torch.no_grad()`."""
        return any(map(_is_tracked, self.tensors))

    @staticmethod
    def detached(*arguments: Any) -> list[Any]:
        return [each.detach() if frameworks.is_tensor(each) else each for each in arguments]

    def check_no_rule(self, bandwidth: Any) -> None:
        if isinstance(bandwidth, str):
            raise ValueError(
                f"{self._name}: tracks a gradient, which cannot pass through the rule "
                f"{bandwidth!r}. Detach it, or give the bandwidth as numbers, such as those of "
                "select_bandwidth on detached data."
            )

    def check_plain(self, estimate: Estimate, samples: ParsedArray) -> None:
        cause = departure(estimate) if samples.kept is None else "rows that dropna left out"
        if cause is not None:
            raise ValueError(
                f"{self._name}: tracks a gradient, which an estimate with {cause} cannot pass on. "
                "Detach it."
            )

    def refuse(self) -> None:
        if self.is_recording:
            raise ValueError(
                f"{self._name}: tracks a gradient, which only logpdf passes on. Use "
                "logpdf(points).exp() for pdf. Otherwise detach it, or use torch.no_grad()."
            )

    def guarding(self, distribution: Distribution) -> Distribution:
        return cast(Distribution, _Guarded(distribution, self))

    @property
    def _name(self) -> str:
        return Arguments._fields[self.tensors.are_present.index(True)]


def _is_tracked(value: Any) -> bool:
    return frameworks.is_tensor(value) and frameworks.tracks_gradient(value)


class _Guarded:
    """A distribution that gives no result from which a gradient would be cut."""

    shortcut = None

    def __init__(self, distribution: Distribution, tracked: Tracked) -> None:
        self._distribution = distribution
        self._tracked = tracked

    def __getattr__(self, name: str) -> Any:
        if name not in _REPORTS:
            self._tracked.refuse()
        return getattr(self._distribution, name)
