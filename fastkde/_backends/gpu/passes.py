"""The passes on a GPU: one launch each."""

import math

import cupy
import numpy as np

from fastkde._backends.gpu import pass_programs
from fastkde._backends.gpu.device import Gpu
from fastkde._backends.gpu.launcher import launch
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
        by_rows = table.flags.c_contiguous
        widens = table.dtype != dtype
        is_ready = by_rows and not (copy or widens)
        stored = table if is_ready else cupy.empty((n, d), dtype)

        with_sums = with_sums and d <= tuning.MOST_AXES_FOR_FUSED_SUMS
        width = pass_programs.tile_width(d)
        tiles = math.ceil(d / width)
        partners = tiles if with_sums else 1
        groups = self._groups_of_rows(n, tiles * partners)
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
            copy=None if is_ready or widens else stored,
            widened_copy=stored if widens else None,
            report=report,
        )

        report = report.get()
        rows = report[:first_record].reshape(kept + 1, d)
        records = report[first_record:].reshape(shape)
        sums = _offset_sums(records, origin=rows[kept]) if with_sums else None
        if sums is not None and diagonal:
            sums = sums._replace(products=sums.squares)
        return Coordinates(stored, survey=Survey(_extremes(records, d), rows[:kept], sums))

    def _groups_of_rows(self, n: int, blocks_per_group: int) -> int:
        blocks = tuning.SURVEY_BLOCKS_PER_MULTIPROCESSOR * self.multiprocessors
        worthwhile = n / (THREADS * tuning.FEWEST_ROWS_PER_THREAD)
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
