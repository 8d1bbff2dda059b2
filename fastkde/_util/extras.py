"""Says what to install when an optional library is missing."""

import contextlib
from collections.abc import Iterator

_EXTRA_WITH = {
    "matplotlib": "plot",
    "sklearn": "sklearn",
    "dask": "dask",
    "torch": "torch",
    "jax": "jax",
}


@contextlib.contextmanager
def naming_extra(feature: str) -> Iterator[None]:
    """For the imports of this feature."""
    try:
        yield
    except ModuleNotFoundError as error:
        library, _, _ = (error.name or "").partition(".")
        if library not in _EXTRA_WITH:
            raise
        message = f"{feature} needs {library}. Install fastkde-engine[{_EXTRA_WITH[library]}]."
        raise ModuleNotFoundError(message, name=error.name) from error
