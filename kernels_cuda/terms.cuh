// The terms of a block of pairs: ROWS samples against one thread's POINTS points.
// Macros: D, ROWS, POINTS, COEFFICIENTS (per polynomial), FACTORS (each moment's slots), and the
// switches of `Loop` in fastkde/backends/protocol.py.
#pragma once
#include "running_sum.cuh"

constexpr int COLUMNS = SPLIT ? 2 * D : D;
constexpr int AXIS_UNROLL = D <= 16 ? D : 2;
// A plain Gaussian's weight can start off the distance, which saves an addition.
constexpr bool WEIGHT_FIRST = SQUARED && !(COMPACT || MODULATED || PRODUCT || DERIVATIVES);
constexpr int SLOTS = 1 + (D + 1) * (POLYNOMIAL_SLOTS + 1);

struct Profile {
    const Real* __restrict__ polynomials;

    __device__ __forceinline__ Real polynomial(int row, Real v) const {
        v = fmin(v, Real(COMPACT ? 1 : 1e4));  // further out it could overflow, and the envelope is nil
        Real value = polynomials[(row + 1) * COEFFICIENTS - 1];
#pragma unroll
        for (int i = COEFFICIENTS - 2; i >= 0; i--) value = fma(value, v, polynomials[row * COEFFICIENTS + i]);
        return value;
    }

    // The profile without its exponential.
    __device__ __forceinline__ Real factor(Real v) const {
        Real value = MODULATED ? polynomial(0, v) : 1;
        if constexpr (COMPACT) {
            const Real inside = fmax(1 - v, Real(0));
            if (POWER == 0 && inside == 0) value = 0;
#pragma unroll
            for (int i = 0; i < POWER; i++) value *= inside;
            if (ROOTED) value *= sqrt(inside);
        }
        return value;
    }
};

// One pair, built up an axis at a time. fastkde/derivatives.py describes the slots.
struct Pair {
    Real v, run = -0.0, factor = 1;  // an unweighted term is factor, times 2^-v unless compact
    Real slots[DERIVATIVES ? SLOTS : 1];

    __device__ __forceinline__ void add_axis(const Profile& profile, int axis, Real u) {
        const Real along = SQUARED ? u * u : fabs(u);
        if constexpr (DERIVATIVES) {
            const Real near = fabs(u) < 1e15 ? u : 0;  // the envelope is 0 out there, and must not meet an infinity
            if constexpr (!PRODUCT) slots[1 + axis] = near;
#pragma unroll
            for (int j = 0; PRODUCT && j < POLYNOMIAL_SLOTS; j++) {
                const Real odd = SQUARED ? near : (near > 0) - (near < 0);
                slots[1 + axis * POLYNOMIAL_SLOTS + j] = profile.polynomial(j, along) * (j % 2 ? odd : 1);
            }
        }
        if constexpr (PRODUCT) factor *= profile.factor(along), run = COMPACT ? fmax(run, along) : run + along;
        else run = fma(u, u, run);
    }

    __device__ __forceinline__ void close_run(bool first) {
        v = first ? run : COMPACT && PRODUCT ? fmax(v, run) : v + run, run = -0.0;
    }

    __device__ __forceinline__ void finish(const Profile& profile) {
        if constexpr (RAW && MIXING) v = fmin(v, infinity());  // overflow in a far pair can leave NaN
        if constexpr (PRODUCT && MODULATED) factor = fabs(factor) < 1e250 ? factor : 0;
        if constexpr (FLOORED) factor = v < 1 ? fmax(factor, Real(SMALLEST_FACTOR)) : 0;
        if constexpr (!PRODUCT) {
            if constexpr (!SQUARED) v = sqrt(v);
            factor = profile.factor(v);
#pragma unroll
            for (int j = 0; j < POLYNOMIAL_SLOTS; j++)
                slots[1 + D + j] = profile.polynomial(j, v) / (j && !SQUARED ? fmax(v, Real(1e-300)) : 1);
        }
    }
};

#if DERIVATIVES
__device__ const int moment_slots[MOMENTS][SLOTS_PER_MOMENT] = {FACTORS};
#endif

// Adds the tile's rows `first`, `first + stride`, ... to each point's sum.
template <class Tile, class Points>
__device__ __forceinline__ void add_block(
    const Tile& tile, int first, int stride, const Points& points, const Real* __restrict__ matrix,
    const Profile& profile, RunningSum (&sums)[POINTS]
) {
    Pair pairs[POINTS][ROWS];
    Real weights[ROWS];
#pragma unroll
    for (int r = 0; r < ROWS; r++) {
        weights[r] = tile.weight(first + r * stride);
#pragma unroll
        for (int p = 0; p < POINTS; p++) pairs[p][r].run = WEIGHT_FIRST ? -weights[r] : Real(-0.0);
    }
    for (int start = 0; start < D; start += AXES_PER_RUN) {
#pragma unroll(AXIS_UNROLL)
        for (int axis = start; axis < min(start + AXES_PER_RUN, D); axis++)
#pragma unroll
            for (int r = 0; r < ROWS; r++)
#pragma unroll
                for (int p = 0; p < POINTS; p++) {
                    const int row = first + r * stride;
                    auto difference = [&](int k) {
                        const Real high = tile.at(row, k) - points.at(p, k);
                        return SPLIT ? high + (tile.at(row, D + k) - points.at(p, D + k)) : high;
                    };
                    Real u = 0;
                    if constexpr (EXPANDED) {
                        pairs[p][r].run = fma(tile.at(row, axis), points.at(p, axis), pairs[p][r].run);
                        continue;
                    } else if constexpr (MIXING) {
#pragma unroll(AXIS_UNROLL)
                        for (int k = 0; k < D; k++) u = fma(difference(k), matrix[axis * D + k], u);
                    } else {
                        u = RAW ? difference(axis) * matrix[axis * (D + 1)] : difference(axis);
                    }
                    pairs[p][r].add_axis(profile, axis, ADAPTIVE ? u * tile.narrowing(row) : u);
                }
#pragma unroll
        for (int p = 0; p < POINTS; p++)
#pragma unroll
            for (int r = 0; r < ROWS; r++) pairs[p][r].close_run(start == 0);
    }
#pragma unroll
    for (int p = 0; p < POINTS; p++) {
        Real terms[ROWS];
#pragma unroll
        for (int r = 0; r < ROWS; r++) {
            pairs[p][r].finish(profile);
            terms[r] = COMPACT ? weights[r] : WEIGHT_FIRST ? -pairs[p][r].v : weights[r] - pairs[p][r].v;
            if (EXCLUDING && tile.start + first + r * stride == points.excluded[p])
                terms[r] = COMPACT ? 0 : -infinity();
        }
        if constexpr (!COMPACT) sums[p].exponentiate(terms);
#pragma unroll
        for (int r = 0; r < ROWS; r++) {
            Real term = terms[r] * pairs[p][r].factor;
#if DERIVATIVES
#pragma unroll(MOMENTS <= 32 ? 32 : 1)
            for (int i = 0; i < MOMENTS; i++) {
                Real product = term;
#pragma unroll
                for (int j = 0; j < SLOTS_PER_MOMENT; j++)
                    if (moment_slots[i][j]) product *= pairs[p][r].slots[moment_slots[i][j]];
                sums[p].moments[i] += product;
            }
            term *= fmin(pairs[p][r].v, Real(1));  // the total then only gauges the derivatives' size, for skipping
#endif
            sums[p].part += term;
        }
    }
}
