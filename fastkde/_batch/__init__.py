"""An estimate for each of many groups. docs/batches.md describes the two routes."""

from fastkde._batch.batch import Batch
from fastkde._batch.logs import BeforeLogs, keep_their_digits
from fastkde._batch.stack import Stack, is_in_range
from fastkde._batch.turns import in_turn

__all__ = ["Batch", "BeforeLogs", "Stack", "in_turn", "is_in_range", "keep_their_digits"]
