"""How sums are run. None of it changes what is summed."""

from dataclasses import dataclass
from typing import Literal, get_args

BackendName = Literal["auto", "numpy", "numba", "cupy"]
_BACKENDS = get_args(BackendName)


@dataclass(frozen=True)
class Settings:
    backend: BackendName = "auto"
    threads: int | None = None
    progress: bool = False
    expected_calls: int = 1  # each job is planned as one of so many, which share what is prepared

    def __post_init__(self) -> None:
        if self.backend not in _BACKENDS:
            names = ", ".join(_BACKENDS)
            raise ValueError(f"backend: unknown name {self.backend!r}. Choose from {names}.")
