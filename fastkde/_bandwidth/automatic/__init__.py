"""The default bandwidth. docs/automatic.md explains it."""

from fastkde._bandwidth.automatic.choice import from_draws, select
from fastkde._bandwidth.automatic.draws import Draws, draw_count, every_row, fractions, rows_at

__all__ = [
    "Draws",
    "draw_count",
    "every_row",
    "fractions",
    "from_draws",
    "rows_at",
    "select",
]
