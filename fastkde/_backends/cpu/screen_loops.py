"""The screen on the CPU. Each loop is imported when first needed, as that loads Numba."""

import math
import platform

import numpy as np

from fastkde._backends.cpu.device import Cpu
from fastkde._backends.screen_loops import Rounding, Rows, Rule, Samples, ScreenShape, Sums
from fastkde._tuning import screen_loops as tuning
from fastkde._util.arrays import Array

# Every x86 has an instruction for int16 products, which is twice as wide as that for float32.
_IS_X86 = platform.machine().lower() in ("x86_64", "amd64")


class CpuScreenLoops(Cpu):
    def screen_shape(self, d: int) -> ScreenShape:
        slowdown = 1 if _IS_X86 else tuning.SLOWDOWN_WITHOUT_X86
        return ScreenShape(
            dtype=np.dtype(np.int16),
            rounded_rows=math.ceil(tuning.CPU_ROUNDED_NUMBERS / d),
            span=tuning.TILE * math.ceil(tuning.CPU_SPAN_NUMBERS / (d * tuning.TILE)),
            fewest_points=tuning.CPU_FEWEST_POINTS,
            most_points=tuning.CPU_MOST_POINTS,
            group=tuning.GROUP,
            product_cost=slowdown * tuning.CPU_AXIS_OPERATIONS * d + tuning.CPU_SCORE_OPERATIONS,
            exact_axis_cost=tuning.CPU_EXACT_AXIS_OPERATIONS,
            exact_term_cost=tuning.CPU_EXACT_TERM_OPERATIONS,
        )

    def round_rows(
        self, table: Array, rounding: Rounding, directions: Array, lengths: Array
    ) -> None:
        from fastkde._backends.cpu.screening import round_rows

        round_rows(table, rounding, directions, lengths)

    def arranged_points(self, directions: Array) -> Array:
        """In each group, the points lie side by side, two axes at a time."""
        words = directions.view(np.int32)
        panels = words.reshape(-1, tuning.GROUP, words.shape[1]).swapaxes(1, 2).copy()
        return panels.view(np.int16).reshape(directions.shape)

    def screen(self, rule: Rule, samples: Samples, span: slice, points: Rows, sums: Sums) -> None:
        from fastkde._backends.cpu.screening import screen

        screen(rule, samples, span, points, sums)
