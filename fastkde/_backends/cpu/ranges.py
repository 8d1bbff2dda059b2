"""Adds a range of samples to the sums of a group of points, which has one point in each lane."""

from typing import NamedTuple

import numpy as np

from fastkde._backends.cpu.compiler import inline
from fastkde._backends.cpu.lanes import (
    column,
    count,
    dot_rows,
    floor,
    fma,
    full,
    load,
    max_rows,
    maximum,
    minimum,
    row_numbers,
    store,
    sum_rows,
    where,
)
from fastkde._backends.cpu.lowering import Value
from fastkde._backends.cpu.terms import block_terms, difference, exp2, exp2_factors, read_slot
from fastkde._margins.backends import CPU_TILE, HEADROOM, SAMPLES_PER_RUN
from fastkde._util.arrays import Array


class Samples(NamedTuple):
    """The arrays of `Sources`, which are all of it that compiled code can take."""

    coordinates: Array
    weights: Array
    inverse_scales: Array
    matrix: Array
    polynomials: Array
    moments: Array
    values: Array | None


class Group(NamedTuple):
    """The points that are being summed, and their scratch space. Each row has a lane for each."""

    panel: Array  # a row for each coordinate, then one for the sample that is left out
    scaled: Array  # the next three together, all of which are in units of 2^offset
    moments: Array  # their sums so far, or only those of this tile if they are compensated
    earlier_moments: Array  # the sums of the earlier tiles, if so
    terms: Array  # a row for each sample that awaits the second product
    slots: Array
    bounds: Array  # of the nodes on the stack
    far_panel: Array  # a row for each coordinate, as a far leaf takes them
    far_moments: Array  # a row for each column of values: one far leaf's sums, in pairs of float32


class Sums(NamedTuple):
    """A group's sums so far, in units of 2^offset."""

    offset: Value
    total: Value
    excess: Value  # what rounding has added to the total
    spare: Value  # the absolute tolerance, less the bounds of all that was skipped


@inline
def add_range(
    c: Value, samples: Samples, group: Group, leave_out: Array, sums: Sums, start: int, stop: int
) -> Sums:
    """Adds samples `start` to `stop`: plainly within a tile, and with compensation between them."""
    offset = sums.offset
    total = sums.total
    excess = sums.excess
    spare = sums.spare
    weight_stride = 1 if len(samples.weights) > 1 else 0
    left_out_at = len(group.panel) - c.width
    for tile in range(start, stop, CPU_TILE):
        end = min(tile + CPU_TILE, stop)
        leaves_out = _note_left_out(c, group, leave_out, tile, end)
        part = full(c.row, 0.0)
        watched_from = tile
        if c.may_settle and not leaves_out and not count(offset < c.settled_offset):
            watched_from = end - (end - tile) % c.rows
            part = _unwatched_sum(c, samples, group, tile, watched_from) * exp2(c, 0.0 - offset)
        for wanted in range(watched_from, end, c.rows):
            first = max(min(wanted, end - c.rows), 0)  # a ragged block backs up, and is masked
            v, factor = block_terms(c, samples, group.panel, group.slots, first)
            weight = column(c.block, samples.weights, first * weight_stride, weight_stride)
            if leaves_out or wanted + c.rows > end:
                in_tile = row_numbers(c.block) + (first - tile)
                masked = (in_tile < wanted - tile) | (in_tile >= end - tile)
                if leaves_out:
                    masked = masked | (in_tile == load(c.row, group.panel, left_out_at, 0))
                weight = where(masked, 0.0 if c.compact else -np.inf, weight)

            if not c.compact:
                exponent = weight - v
                # Overflow in a far pair can leave NaN, which `maximum` drops.
                peak = max_rows(maximum(exponent, -np.inf) if c.subtracts_first else exponent)
                if count(peak - offset > HEADROOM):
                    raised = maximum(floor(peak), offset)
                    shrink = exp2(c, offset - raised)
                    offset = raised
                    part *= shrink
                    total *= shrink
                    excess *= shrink
                    spare *= shrink
                    if c.derivatives or c.has_values:
                        for at in range(0, len(group.scaled), c.width):
                            store(group.scaled, at, 0, load(c.row, group.scaled, at, 0) * shrink)
                weight = exp2(c, exponent - offset)

            if c.second_product:
                _add_to_run(c, samples, group, weight, wanted, tile, end)
            elif c.derivatives:
                _add_moments(c, samples, group, first, weight * factor)
                factor *= minimum(v, 1.0)  # the total then stands for their size, for skipping
            elif c.has_values:
                _add_values(c, samples.values, group, first, weight * factor)
            part += sum_rows(weight * factor)

        if c.second_product or c.has_values:
            store(group.moments, 0, 0, load(c.row, group.moments, 0, 0) + part)
        if c.compensates_moments:
            close_moments(c, group)
        total, excess = compensated(c, total, excess, part)
    return Sums(offset=offset, total=total, excess=excess, spare=spare)


@inline
def _note_left_out(c: Value, group: Group, leave_out: Array, tile: int, end: int) -> bool:
    """Whether a point leaves out a sample of this tile. Their places go in the panel's last row."""
    left_out_at = len(group.panel) - c.width
    leaves_out = False
    for lane in range(len(leave_out)):
        leaves_out |= tile <= leave_out[lane] < end
        group.panel[left_out_at + lane] = leave_out[lane] - tile  # exact in float32 too
    return leaves_out


@inline
def _unwatched_sum(c: Value, samples: Samples, group: Group, start: int, stop: int) -> Value:
    """The sum of whole blocks in units of 1, which no term exceeds, so that none needs watching."""
    weight_stride = 1 if len(samples.weights) > 1 else 0
    total = full(c.row, 0.0)
    for first in range(start, stop, c.rows):
        v, _ = block_terms(c, samples, group.panel, group.slots, first)
        weight = column(c.block, samples.weights, first * weight_stride, weight_stride)
        mantissa, power = exp2_factors(c, weight - v)
        total += dot_rows(mantissa, power)
    return total


@inline
def compensated(c: Value, total: Value, excess: Value, part: Value) -> tuple[Value, Value]:
    """The total with a part added, and what rounding has then added to it."""
    added = part - excess
    new_total = total + added
    return new_total, (new_total - total) - added


@inline
def _add_to_run(
    c: Value, samples: Samples, group: Group, terms: Value, wanted: int, tile: int, end: int
) -> None:
    """Keeps a block's terms. After a run of them, adds each times its sample to the moments.

    That is a matrix product, with a block of axes in the registers.
    """
    earlier = (wanted - tile) % SAMPLES_PER_RUN
    store(group.terms, earlier * c.width, c.width, terms)
    if earlier + c.rows < SAMPLES_PER_RUN and wanted + c.rows < end:
        return

    d = len(samples.matrix)
    for wanted_axis in range(0, d, c.rows):
        axis = min(wanted_axis, d - c.rows)  # ragged axes back up, as ragged samples do
        product = full(c.block, 0.0)
        for place in range(0, earlier + c.rows, c.rows):
            first = max(min(wanted - earlier + place, end - c.rows), 0)
            for row in range(c.rows):
                sample = column(c.block, samples.coordinates, (first + row) * d + axis, 1)
                product = fma(sample, load(c.row, group.terms, (place + row) * c.width, 0), product)
        if axis < wanted_axis:
            product = where(row_numbers(c.block) < wanted_axis - axis, 0.0, product)
        at = (1 + axis) * c.width
        store(group.moments, at, c.width, load(c.block, group.moments, at, c.width) + product)


@inline
def close_moments(c: Value, group: Group) -> None:
    """Adds a tile's moments to the earlier ones. What rounding leaves out starts the next tile."""
    for at in range(0, len(group.moments), c.width):
        part = load(c.row, group.moments, at, 0)
        earlier = load(c.row, group.earlier_moments, at, 0)
        total = earlier + part
        store(group.earlier_moments, at, 0, total)
        store(group.moments, at, 0, part - (total - earlier))


@inline
def _add_moments(c: Value, samples: Samples, group: Group, first: int, envelope: Value) -> None:
    """Adds the block from `first` on to each moment: the envelope times that moment's slots."""
    for moment in range(len(samples.moments)):
        if c.slotted:
            part = sum_rows(_times_slots(c, envelope, group.slots, samples.moments[moment]))
        elif samples.moments[moment, 0] > 0:
            d = len(samples.matrix)
            axis = samples.moments[moment, 0] - 1
            u = difference(c, samples.coordinates, group.panel, first, d, axis)
            part = dot_rows(envelope, u)
        else:
            part = sum_rows(envelope)
        at = moment * c.width
        store(group.moments, at, 0, load(c.row, group.moments, at, 0) + part)


@inline
def _add_values(c: Value, values: Value, group: Group, first: int, terms: Value) -> None:
    """Adds the terms of the block from `first` on, times each column, to all moments but one."""
    columns = values.shape[1]
    for k in range(columns):
        part = dot_rows(terms, column(c.block, values, first * columns + k, columns))
        at = (1 + k) * c.width
        store(group.moments, at, 0, load(c.row, group.moments, at, 0) + part)


@inline
def _times_slots(c: Value, product: Value, slots: Array, chosen: Array) -> Value:
    for slot in chosen:
        if slot != 0:  # which stands for 1
            product *= read_slot(c, slots, slot)
    return product
