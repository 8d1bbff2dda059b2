"""Filters one axis of a lattice, a strip of lines at a time, with one line in each lane.

Arrays are viewed as (outer, length, inner), and a line runs along the middle axis. A lattice of
one dimension is a lone line, whose neighbouring outputs fill the lanes instead.
"""

import math

import numba
import numpy as np

from fastkde._backends.cpu.compiler import Constants, aligned, compiled, inline
from fastkde._backends.cpu.lanes import column, count, fma, full, load, store, transposed
from fastkde._backends.cpu.lowering import Lanes, Value
from fastkde._backends.cpu.registers import WIDE
from fastkde._backends.splines import Outputs
from fastkde._tuning import backends as tuning
from fastkde._tuning.lattice import BLOCKS_PER_FILTER_PIECE
from fastkde._util.arrays import Array

# The lines that are carried through the registers at once, and the outputs along each of them
STRIP = tuning.WIDE_FILTER_LINES if WIDE else tuning.NARROW_FILTER_LINES
_ROWS = tuning.WIDE_FILTER_OUTPUTS if WIDE else tuning.NARROW_FILTER_OUTPUTS
_BLOCK = STRIP * _ROWS
PIECE = BLOCKS_PER_FILTER_PIECE * _BLOCK  # of a lone line's outputs
_SQUARE = 8  # the side of a block that is transposed in registers

_CONSTANTS = Constants(
    row=Lanes(numba.float64, STRIP),
    block=Lanes(numba.float64, STRIP, _ROWS),
    square=Lanes(numba.float64, _SQUARE, _SQUARE),
)


def filter_lines(
    source: Array, target: Array, taps: Array, axis: int, outputs: Outputs, lines: slice
) -> None:
    """`target` is either `source` or all zero."""
    outer = math.prod(source.shape[:axis])
    length = source.shape[axis]
    zeros = np.zeros(_ROWS * outputs.step)
    run = compiled(filter_strips, _CONSTANTS)
    run(
        source=source.reshape(outer, length, -1),
        target=target.reshape(outer, outputs.length, -1),
        taps=np.concatenate([zeros, taps, zeros]),
        first=outputs.first,
        step=outputs.step,
        start=lines.start,
        stop=lines.stop,
        scratch=aligned((2 * length + _ROWS) * STRIP),
    )


def filter_strips(
    c: Value,
    source: Array,
    target: Array,
    taps: Array,
    first: int,
    step: int,
    start: int,
    stop: int,
    scratch: Array,
) -> None:
    """Filters lines `start` to `stop`. Output k is centred on node `first + k * step`.

    `taps` has zeros on both sides, so that all the outputs of a block can visit the same nodes.
    """
    length = source.shape[1]
    padding = _ROWS * step
    radius = len(taps) // 2 - padding
    strip = scratch[: length * STRIP]
    result = scratch[length * STRIP :]
    for line in range(start, stop, STRIP):
        lanes = min(STRIP, stop - line)
        _copy_strip(c, source, line, lanes, strip, 0, length, back=False)

        # Much of a lattice is empty, and only what lies within the radius of a mass needs any work.
        begin = 0
        end = length
        while begin < end and not count(abs(load(c.row, strip, begin * STRIP, 0)) > 0.0):
            begin += 1
        while begin < end and not count(abs(load(c.row, strip, (end - 1) * STRIP, 0)) > 0.0):
            end -= 1
        output_start = max((begin - radius - first) // step, 0)
        output_stop = min((end + radius - first) // step + 1, target.shape[1]) if begin < end else 0

        for output in range(output_start, output_stop, _ROWS):
            centre = first + output * step
            last_centre = centre + padding - step
            total = full(c.block, 0.0)
            for node in range(max(centre - radius, begin), min(last_centre + radius + 1, end)):
                weights = column(c.block, taps, node - centre + radius + padding, -step)
                total = fma(weights, load(c.row, strip, node * STRIP, 0), total)
            store(result, output * STRIP, STRIP, total)
        _copy_strip(c, target, line, lanes, result, output_start, output_stop, back=True)


@inline
def _copy_strip(
    c: Value, lines: Array, line: int, lanes: int, strip: Array, start: int, stop: int, back: bool
) -> None:
    """Copies nodes `start` to `stop` of the lines from `line` on into a strip's lanes, or back."""
    _, length, inner = lines.shape
    outer, offset = divmod(line, inner)
    if lanes == STRIP and offset + STRIP <= inner:  # the lines lie side by side
        for node in range(start, stop):
            in_lines = (outer * length + node) * inner + offset
            if back:
                store(lines, in_lines, 0, load(c.row, strip, node * STRIP, 0))
            else:
                store(strip, node * STRIP, 0, load(c.row, lines, in_lines, 0))
    elif lanes == STRIP and inner == 1 and stop - start >= _SQUARE:  # they lie end to end
        for lane in range(0, STRIP, _SQUARE):
            for wanted in range(start, stop, _SQUARE):
                node = min(wanted, stop - _SQUARE)  # a ragged square backs up
                in_lines = (line + lane) * length + node
                in_strip = node * STRIP + lane
                if back:
                    square = load(c.square, strip, in_strip, STRIP)
                    store(lines, in_lines, length, transposed(square))
                else:
                    square = load(c.square, lines, in_lines, length)
                    store(strip, in_strip, STRIP, transposed(square))
    else:
        for lane in range(lanes):
            values = lines[(line + lane) // inner, :, (line + lane) % inner]
            for node in range(start, stop):
                if back:
                    values[node] = strip[node * STRIP + lane]
                else:
                    strip[node * STRIP + lane] = values[node]


def filter_stretch(
    source: Array, target: Array, taps: Array, outputs: Outputs, stretch: slice
) -> None:
    """Some outputs of a lone line. `target` is all zero."""
    run = compiled(filter_pieces, _CONSTANTS)
    run(
        source=source,
        target=target[stretch],
        taps=taps,
        first=outputs.first + stretch.start * outputs.step,
        phases=np.empty((outputs.step, PIECE + len(taps))),
        result=aligned(PIECE),
    )


def filter_pieces(
    c: Value, source: Array, target: Array, taps: Array, first: int, phases: Array, result: Array
) -> None:
    """Output k is centred on node `first + k * step`, where `phases` has `step` rows.

    Each row takes every step-th node, so that one tap meets neighbouring entries of a row in
    neighbouring outputs.
    """
    step, length = phases.shape
    for start in range(0, len(target), PIECE):
        has_mass = False
        for phase in range(step):
            begin = first + start * step - len(taps) // 2 + phase
            for i in range(length):
                node = begin + i * step
                mass = source[np.uint64(node)] if 0 <= node < len(source) else 0.0
                phases[phase, i] = mass
                has_mass |= mass != 0
        if not has_mass:
            continue

        size = min(PIECE, len(target) - start)
        for output in range(0, size, _BLOCK):
            total = full(c.block, 0.0)
            for phase in range(step):
                at = phase * length + output
                for tap in range(phase, len(taps), step):
                    total = fma(load(c.block, phases, at, STRIP), taps[tap], total)
                    at += 1
            store(result, output, STRIP, total)
        for i in range(size):
            target[np.uint64(start + i)] = result[i]
