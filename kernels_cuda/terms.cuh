// The terms of a block of pairs: ROWS samples against one thread's POINTS points.
// An unweighted term is a `factor`, times 2^-v unless the kernel is compact.
//
// Macros, from fastkde/_backends/gpu/programs.py:
//   D, ROWS, POINTS
//   COEFFICIENTS                    in each polynomial
//   MOMENT_SLOTS, SLOTS_PER_MOMENT  which slots each moment multiplies, with derivatives
//   EXCLUDING                       each point leaves out one sample
//   OFFSET_FIRST                    the samples weigh the same, so the offset can start a distance
// and the `switches` of `PairLoopSpec`, and constants from fastkde/_margins and fastkde/_tuning.
#pragma once
#include "running_sum.cuh"

constexpr int COLUMNS = HAS_RESIDUAL ? 2 * D : D;
constexpr int VALUE_COLUMNS = HAS_VALUES ? MOMENTS - 1 : 0;
constexpr int AXIS_UNROLL = D <= MOST_UNROLLED_AXES ? D : 2;
constexpr int SLOTS = 1 + (D + 1) * (POLYNOMIAL_SLOTS + 1);

// A plain Gaussian's weight can start off the distance, which saves an addition.
constexpr bool IS_GAUSSIAN = SQUARED && !(COMPACT || MODULATED || PRODUCT);
constexpr bool WEIGHT_FIRST = IS_GAUSSIAN && (SECOND_PRODUCT || !DERIVATIVES);

// Weights are linear for a compact kernel, and otherwise logarithms.
__device__ __forceinline__ Real no_weight() {
    return COMPACT ? 0 : -infinity();
}

struct Profile {
    const Real* __restrict__ polynomials;

    __device__ __forceinline__ Real polynomial(int row, Real v) const {
        v = fmin(v, Real(COMPACT ? 1 : FARTHEST_POLYNOMIAL));
        Real value = polynomials[(row + 1) * COEFFICIENTS - 1];
#pragma unroll
        for (int i = COEFFICIENTS - 2; i >= 0; i--) {
            value = fma(value, v, polynomials[row * COEFFICIENTS + i]);
        }
        return value;
    }

    // The profile without its exponential.
    __device__ __forceinline__ Real factor(Real v) const {
        Real value = MODULATED ? polynomial(0, v) : 1;
        if constexpr (COMPACT) {
            const Real inside = fmax(1 - v, Real(0));
            if (POWER == 0 && inside == 0) value = 0;
#pragma unroll
            for (int i = 0; i < POWER; i++) {
                value *= inside;
            }
            if (ROOTED) value *= sqrt(inside);
        }
        return value;
    }
};

// One pair, built up an axis at a time. fastkde/_model/kernel_derivatives.py describes the slots.
// A product kernel's v is the sum of the axes' own or, if it is compact, the largest of them.
struct Pair {
    Real v;
    Real run = -0.0;  // of axes. The compiler drops an addition of -0, but not one of 0.
    Real factor = 1;
    Real slots[DERIVATIVES ? SLOTS : 1];

    __device__ __forceinline__ void add_axis(const Profile& profile, int axis, Real u) {
        const Real along = SQUARED ? u * u : fabs(u);
        if constexpr (DERIVATIVES) {
            const Real near = fabs(u) < FARTHEST_POWER ? u : 0;
            if constexpr (!PRODUCT) slots[1 + axis] = near;
#pragma unroll
            for (int j = 0; PRODUCT && j < POLYNOMIAL_SLOTS; j++) {
                const Real odd_part = SQUARED ? near : sign(near);
                const int slot = 1 + axis * POLYNOMIAL_SLOTS + j;
                slots[slot] = profile.polynomial(j, along) * (j % 2 ? odd_part : 1);
            }
        }
        if constexpr (PRODUCT) {
            factor *= profile.factor(along);
            run = COMPACT ? fmax(run, along) : run + along;
        } else {
            run = fma(u, u, run);
        }
    }

    __device__ __forceinline__ void close_run(bool is_first) {
        const Real earlier = v;
        v = run;
        if (!is_first) v = COMPACT && PRODUCT ? fmax(earlier, run) : earlier + run;
        run = -0.0;
    }

    __device__ __forceinline__ void finish(const Profile& profile) {
        if constexpr (SUBTRACTS_FIRST && FULL_MATRIX) {
            v = fmin(v, infinity());  // overflow in a far pair can leave NaN
        }
        if constexpr (PRODUCT && MODULATED) factor = fabs(factor) < LARGEST_FACTOR ? factor : 0;
        if constexpr (FLOORED) factor = v < 1 ? fmax(factor, Real(SMALLEST_FACTOR)) : 0;
        if constexpr (!PRODUCT) {
            if constexpr (!SQUARED) v = sqrt(v);
            factor = profile.factor(v);
#pragma unroll
            for (int j = 0; j < POLYNOMIAL_SLOTS; j++) {
                const bool takes_direction = j > 0 && !SQUARED;
                const Real divisor = takes_direction ? fmax(v, Real(SMALLEST_DIVISOR)) : 1;
                slots[1 + D + j] = profile.polynomial(j, v) / divisor;
            }
        }
    }

    static __device__ __forceinline__ int sign(Real x) {
        return int(x > 0) - int(x < 0);
    }
};

// Sample less point along one axis.
template <class Tile, class Points>
__device__ __forceinline__ Real difference(
    const Tile& tile, int row, const Points& points, int p, int axis
) {
    const Real value = tile.at(row, axis) - points.at(p, axis);
    return HAS_RESIDUAL ? value + (tile.at(row, D + axis) - points.at(p, D + axis)) : value;
}

// One coordinate of u, the difference in units of the sample's own bandwidth.
template <class Tile, class Points>
__device__ __forceinline__ Real whitened_difference(
    const Tile& tile,
    int row,
    const Points& points,
    int p,
    int axis,
    const Real* __restrict__ matrix
) {
    Real u = 0;
    if constexpr (FULL_MATRIX) {
#pragma unroll(AXIS_UNROLL)
        for (int k = 0; k < D; k++) {
            u = fma(difference(tile, row, points, p, k), matrix[axis * D + k], u);
        }
    } else {
        u = difference(tile, row, points, p, axis);
        if constexpr (SUBTRACTS_FIRST) u *= matrix[axis];
    }
    return ADAPTIVE ? u * tile.inverse_scale(row) : u;
}

#if SECOND_PRODUCT || HAS_VALUES
// The moments are the term, and the term times each of the sample's values or coordinates.
template <class Tile>
__device__ __forceinline__ void add_moments(Real term, const Tile& tile, int row, RunningSum& sum) {
    sum.moments[0] += term;
#pragma unroll
    for (int k = 0; k < MOMENTS - 1; k++) {
        const Real multiplier = HAS_VALUES ? tile.value(row, k) : tile.at(row, k);
        sum.moments[1 + k] = fma(term, multiplier, sum.moments[1 + k]);
    }
}
#elif DERIVATIVES
__device__ const int moment_slots[MOMENTS][SLOTS_PER_MOMENT] = {MOMENT_SLOTS};

// Each moment is the envelope times some slots. Slot 0 stands for 1.
__device__ __forceinline__ void add_moments(Real envelope, const Pair& pair, RunningSum& sum) {
#pragma unroll(MOMENT_UNROLL)
    for (int i = 0; i < MOMENTS; i++) {
        Real product = envelope;
#pragma unroll
        for (int j = 0; j < SLOTS_PER_MOMENT; j++) {
            if (moment_slots[i][j]) product *= pair.slots[moment_slots[i][j]];
        }
        sum.moments[i] += product;
    }
}
#endif

// Adds the tile's rows `first`, `first + stride`, ... to each point's sum.
// Unless it WATCHES the offsets, all of those rows must exist.
template <bool WATCHES, class Tile, class Points>
__device__ __forceinline__ void add_block(
    const Tile& tile,
    int first,
    int stride,
    const Points& points,
    const Real* __restrict__ matrix,
    const Profile& profile,
    RunningSum (&sums)[POINTS]
) {
    // Then a pair's v is its exponent less the offset, with nothing left to add or to negate.
    constexpr bool HAS_OFFSET = OFFSET_FIRST && WEIGHT_FIRST && !WATCHES;
    Pair pairs[POINTS][ROWS];
    Real weights[ROWS];
#pragma unroll
    for (int r = 0; r < ROWS; r++) {
        weights[r] = tile.weight(HAS_OFFSET ? 0 : first + r * stride);
#pragma unroll
        for (int p = 0; p < POINTS; p++) {
            pairs[p][r].run = WEIGHT_FIRST ? -weights[r] : Real(-0.0);
            if constexpr (HAS_OFFSET) pairs[p][r].run = weights[r] - sums[p].offset;
        }
    }

    for (int start = 0; start < D; start += AXES_PER_RUN) {
#pragma unroll(AXIS_UNROLL)
        for (int axis = start; axis < min(start + AXES_PER_RUN, D); axis++) {
#pragma unroll
            for (int r = 0; r < ROWS; r++) {
#pragma unroll
                for (int p = 0; p < POINTS; p++) {
                    const int row = first + r * stride;
                    Pair& pair = pairs[p][r];
                    if constexpr (EXPANDED) {
                        pair.run = fma(tile.at(row, axis), points.at(p, axis), pair.run);
                    } else if constexpr (HAS_OFFSET) {
                        const Real u = whitened_difference(tile, row, points, p, axis, matrix);
                        pair.run = fma(-u, u, pair.run);
                    } else {
                        const Real u = whitened_difference(tile, row, points, p, axis, matrix);
                        pair.add_axis(profile, axis, u);
                    }
                }
            }
        }
#pragma unroll
        for (int p = 0; p < POINTS; p++) {
#pragma unroll
            for (int r = 0; r < ROWS; r++) {
                pairs[p][r].close_run(start == 0);
            }
        }
    }

#pragma unroll
    for (int p = 0; p < POINTS; p++) {
        Real terms[ROWS];  // all but their factors; at first as exponents, unless compact
#pragma unroll
        for (int r = 0; r < ROWS; r++) {
            pairs[p][r].finish(profile);
            if constexpr (COMPACT) {
                terms[r] = weights[r];
            } else if constexpr (HAS_OFFSET) {
                terms[r] = pairs[p][r].v;
            } else {
                terms[r] = WEIGHT_FIRST ? -pairs[p][r].v : weights[r] - pairs[p][r].v;
            }
            if (EXCLUDING && tile.start + first + r * stride == points.leave_out[p]) {
                terms[r] = no_weight();
            }
        }
        if constexpr (!(COMPACT || HAS_OFFSET)) sums[p].exponentiate<WATCHES>(terms);
#pragma unroll
        for (int r = 0; r < ROWS; r++) {
            const Real term = (HAS_OFFSET ? fast_exp2(terms[r]) : terms[r]) * pairs[p][r].factor;
#if SECOND_PRODUCT
            add_moments(term, tile, first + r * stride, sums[p]);
#elif DERIVATIVES
            add_moments(term, pairs[p][r], sums[p]);
            sums[p].part += term * fmin(pairs[p][r].v, Real(1));  // their size, for skipping
#elif HAS_VALUES
            add_moments(term, tile, first + r * stride, sums[p]);
            sums[p].part += term;
#else
            sums[p].part += term;
#endif
        }
    }
}
