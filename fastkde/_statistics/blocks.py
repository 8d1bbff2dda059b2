"""Array code over the rows of a long array, on all the cores."""

from collections.abc import Callable
from typing import TypeVar

from fastkde._backends.cpu import NumbaBackend
from fastkde._model.settings import Settings
from fastkde._tuning.statistics import ROWS_PER_BLOCK
from fastkde._util.arrays import Array, on_device, slices

Result = TypeVar("Result")


def over_blocks(
    function: Callable[[slice], Result], rows: Array, settings: Settings
) -> list[Result]:
    """Each block's result, in order. No thread count changes the blocks, and a GPU has one."""
    if on_device(rows) or len(rows) <= ROWS_PER_BLOCK:
        return [function(slice(None))]
    blocks = list(slices(len(rows), ROWS_PER_BLOCK))
    return list(NumbaBackend(settings.threads).map(function, blocks))
