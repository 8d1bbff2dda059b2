"""The passes on a GPU: one launch each."""

import math

import cupy
import numpy as np

from fastkde._backends.gpu import pass_programs
from fastkde._backends.gpu.device import Gpu
from fastkde._backends.gpu.launcher import launch
from fastkde._backends.gpu.programs import WARP
from fastkde._model.coordinates import Coordinates, OffsetSums, Survey, overview_size, stored_dtype
from fastkde._model.logsum import LogSum
from fastkde._tuning import passes as tuning
from fastkde._tuning.backends import THREADS
from fastkde._util.arrays import Array

# The rows of a tile's record in survey.cu. Each has a number for each of the tile's axes.
_LEAST = 0
_GREATEST = 1
_OFFSETS = 2
_PRODUCTS = 3  # and on: one row for each of its partner's axes


class GpuPassLoops(Gpu):
    def survey(self, table: Array, copy: bool, with_sums: bool, diagonal: bool) -> Coordinates:
        n, d = table.shape
        dtype = stored_dtype(table)
        is_dense = table.flags.c_contiguous or table.flags.f_contiguous
        if table.dtype not in pass_programs.REALS or not is_dense:
            table = table.astype(dtype, order="C")
            copy = False
        is_as_stored = table.flags.c_contiguous and table.dtype == dtype
        target = None if is_as_stored and not copy else cupy.empty((n, d), dtype)

        is_short = d <= tuning.MOST_AXES_FOR_FUSED_SUMS
        if is_as_stored and not is_short:
            survey = self._of_long_rows(table, target)
        else:
            survey = self._in_tiles(table, target, with_sums and is_short)
        if survey.sums is not None and diagonal:
            survey = survey._replace(sums=survey.sums._replace(products=survey.sums.squares))
        return Coordinates(table if target is None else target, survey=survey)

    def _in_tiles(self, table: Array, target: Array | None, with_sums: bool) -> Survey:
        """The table is copied to any `target` on the way."""
        n, d = table.shape
        by_rows = table.flags.c_contiguous
        widens = target is not None and target.dtype != table.dtype
        width = pass_programs.tile_width(d)
        tiles = math.ceil(d / width)
        partners = tiles if with_sums else 1
        groups = self._groups_of_rows(n / THREADS, tiles * partners)
        record_rows = _PRODUCTS + width if with_sums else _OFFSETS
        shape = (tiles, partners, record_rows, width, groups)
        kept = min(n, overview_size(d))
        first_record = (kept + 1) * d  # after the overview and the origin
        report = cupy.empty(first_record + math.prod(shape))
        launch(
            pass_programs.survey(d, table.dtype, with_sums),
            "survey",
            (tiles * partners, groups),
            table=table if by_rows else table.transpose(),
            count=n,
            row_stride=d if by_rows else 1,
            axis_stride=1 if by_rows else n,
            kept=kept,
            copy=None if widens else target,
            widened_copy=target if widens else None,
            report=report,
        )

        report = report.get()
        rows = report[:first_record].reshape(kept + 1, d)
        records = report[first_record:].reshape(shape)
        sums = _offset_sums(records, origin=rows[kept]) if with_sums else None
        return Survey(_extremes(records, d), rows[:kept], sums)

    def _of_long_rows(self, table: Array, target: Array | None) -> Survey:
        n, d = table.shape
        strips = math.ceil(d / WARP)
        groups = self._groups_of_rows(n * WARP / THREADS, strips)
        kept = min(n, overview_size(d))
        report = cupy.empty((kept + 2 * groups) * d)
        launch(
            pass_programs.survey(d, table.dtype, with_sums=False),
            "survey_long_rows",
            (strips, groups),
            table=table,
            count=n,
            kept=kept,
            copy=target,
            report=report,
        )

        overview, records = np.split(report.get(), [kept * d])
        leasts, greatests = records.reshape(2, d, groups)
        extremes = np.array([leasts.min(axis=1), greatests.max(axis=1)])
        return Survey(extremes, overview.reshape(kept, d))

    def _groups_of_rows(self, rows_per_thread: float, blocks_per_group: int) -> int:
        """`rows_per_thread` is for a single group."""
        blocks = tuning.SURVEY_BLOCKS_PER_MULTIPROCESSOR * self.multiprocessors
        worthwhile = rows_per_thread / tuning.FEWEST_ROWS_PER_THREAD
        return math.ceil(min(blocks / blocks_per_group, worthwhile))

    def finish(self, sums: LogSum, logarithm: bool, out: Array, index: Array | None) -> None:
        scales, shift = sums.split_scale()
        count = len(sums.total)
        launch(
            pass_programs.finish(out.dtype),
            "finish",
            (math.ceil(count / THREADS),),
            scales=_contiguous(scales, np.float64),
            shift=shift,
            totals=_contiguous(sums.total, np.float64),
            count=count,
            logarithm=logarithm,
            index=_contiguous(index, np.int64),
            out=out,
        )


def _extremes(records: Array, d: int) -> Array:
    least = records[:, 0, _LEAST].min(axis=-1)
    greatest = records[:, 0, _GREATEST].max(axis=-1)
    return np.array([least.ravel()[:d], greatest.ravel()[:d]])


def _offset_sums(records: Array, origin: Array) -> OffsetSums:
    d = len(origin)
    totals = records.sum(axis=-1)
    offsets = totals[:, 0, _OFFSETS].ravel()
    products = totals[:, :, _PRODUCTS:].transpose(1, 2, 0, 3).reshape(len(offsets), -1)
    return OffsetSums(origin, offsets[:d], products[:d, :d])


def _contiguous(array: Array | None, dtype: type[np.generic]) -> Array | None:
    if array is None or (array.flags.c_contiguous and array.dtype == dtype):
        return array
    return array.astype(dtype, order="C")
