"""The screen on a GPU: the library's product in float16, and one launch that reads it."""

import math

import cupy
import numpy as np

from fastkde._backends.gpu import screen_programs
from fastkde._backends.gpu.device import Gpu
from fastkde._backends.gpu.launcher import launch
from fastkde._backends.gpu.programs import WARP, Program
from fastkde._backends.rounding import squared_norms
from fastkde._backends.screen_loops import (
    UNWANTED,
    Rounding,
    Rows,
    Rule,
    Samples,
    ScreenShape,
    Sums,
)
from fastkde._tuning import screen_loops as tuning
from fastkde._tuning.backends import THREADS
from fastkde._util.arrays import Array

_OLDEST_FOR_FLOAT16_PRODUCTS = 70  # on tensor cores: a compute capability, times ten
_OCTET = 8  # products in one of the kernel's loads


class GpuScreenLoops(Gpu):
    def screen_shape(self, d: int) -> ScreenShape:
        has_tensor_cores = self.capability >= _OLDEST_FOR_FLOAT16_PRODUCTS
        per_axis = tuning.TENSOR_AXIS_OPERATIONS if has_tensor_cores else tuning.GPU_AXIS_OPERATIONS
        float64_slowdown = max(self.speeds.operation.values()) / min(self.speeds.operation.values())
        slowdown = max(float64_slowdown / tuning.GPU_FLOAT64_SLOWDOWN_HIDDEN, 1.0)
        return ScreenShape(
            dtype=np.dtype(np.float16),
            rounded_rows=math.ceil(tuning.GPU_ROUNDED_NUMBERS / d),
            span=tuning.GPU_SPAN,
            fewest_points=tuning.GPU_POINTS_PER_MULTIPROCESSOR * self.multiprocessors,
            most_points=tuning.GPU_TASK_POINTS_PER_MULTIPROCESSOR * self.multiprocessors,
            group=_OCTET,
            product_cost=per_axis * d + tuning.GPU_SCORE_OPERATIONS,
            exact_axis_cost=slowdown * tuning.GPU_EXACT_AXIS_OPERATIONS,
            exact_term_cost=slowdown * tuning.GPU_EXACT_TERM_OPERATIONS,
        )

    def round_rows(
        self, table: Array, rounding: Rounding, directions: Array, lengths: Array
    ) -> None:
        count, d = table.shape
        rows = table - rounding.origin
        rows *= rounding.factors
        rows.clip(-rounding.farthest, rounding.farthest, out=rows)
        exact_lengths = cupy.sqrt(squared_norms(rows))
        rows *= (rounding.length / cupy.maximum(exact_lengths, rounding.shortest))[:, None]
        directions[:count, :d] = rows
        lengths[:count] = exact_lengths

    def arranged_points(self, directions: Array) -> Array:
        return directions

    def screen(self, rule: Rule, samples: Samples, span: slice, points: Rows, sums: Sums) -> None:
        table = samples.rows.table[span]
        m = len(points.table)
        products = cupy.dot(points.directions, samples.rows.directions[span].T)
        launch(
            _program(rule, samples),
            "screen",
            (math.ceil(m * WARP / THREADS),),
            products=cupy.ascontiguousarray(products).view(np.uint32),
            octets=products.shape[1] // _OCTET,
            gain=rule.gain,
            bias=rule.bias,
            kept=rule.kept,
            samples=table,
            sample_lengths=samples.rows.lengths[span],
            heights=samples.heights[span],
            slopes=samples.slopes[span],
            log_weights=samples.log_weights[span],
            inverse_scales=samples.inverse_scales[span],
            values=samples.values[span] if samples.values.size else None,
            start=span.start,
            n=len(table),
            d=table.shape[1],
            points=points.table.astype(np.float64, copy=False),
            point_lengths=points.lengths,
            m=m,
            factors=rule.factors,
            power=rule.power,
            rate=rule.rate,
            polynomials=rule.polynomials,
            coefficients=rule.polynomials.shape[1],
            shares=rule.shares,
            watches_tip=rule.watches_tip,
            columns=sums.totals.shape[1],
            value_column=rule.value_column,
            gradient_column=rule.gradient_column,
            hessian_column=rule.hessian_column,
            **sums._asdict(),
        )


def _program(rule: Rule, samples: Samples) -> Program:
    first_columns = (rule.value_column, rule.gradient_column, rule.hessian_column)
    return screen_programs.screen(
        samples.rows.table.dtype,
        squared=rule.squared,
        compact=rule.compact,
        orders=tuple(order for order, first in enumerate(first_columns) if first != UNWANTED),
        alike=samples.alike,
        has_values=samples.values.size > 0,
    )
