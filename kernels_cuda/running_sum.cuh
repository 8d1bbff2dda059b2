// One point's sum, kept in units of 2^offset so that it neither underflows nor overflows.
//
// Macros, from fastkde/_backends/gpu/programs.py:
//   REAL                    float or double
//   EXP2_TABLE_BITS         of an exponent's fraction, which a table serves
//   EXP2_COEFFICIENTS       of 2^t for the rest of the fraction, lowest first
//   MOMENTS                 how many sums there are for derivatives or values
//   COMPENSATES_MOMENTS     they are added a tile at a time, as the total is
//   MOST_UNROLLED_MOMENTS   see fastkde/_tuning/backends.py
//   HEADROOM, LARGEST_PART  see fastkde/_margins/backends.py
#pragma once

using Real = REAL;
constexpr unsigned WHOLE_WARP = ~0u;
constexpr bool IS_DOUBLE = sizeof(Real) == sizeof(double);
constexpr Real NO_OFFSET = IS_DOUBLE ? -1.79e308 : -3.4e38;  // about the most negative Real
constexpr int MOMENT_UNROLL = MOMENTS <= MOST_UNROLLED_MOMENTS ? MOST_UNROLLED_MOMENTS : 1;

__device__ __forceinline__ Real infinity() {
    return __int_as_float(0x7f800000);
}

// Entry i is 2^(i / EXP2_TABLE_SIZE). So short a table has no bank conflicts.
constexpr int EXP2_TABLE_SIZE = 1 << EXP2_TABLE_BITS;
__shared__ double exp2_table[EXP2_TABLE_SIZE];

// Every thread of the block must call this first.
__device__ __forceinline__ void prepare_exp2() {
    if constexpr (IS_DOUBLE) {
        if (threadIdx.x < EXP2_TABLE_SIZE) {
            exp2_table[threadIdx.x] = exp2(threadIdx.x / double(EXP2_TABLE_SIZE));
        }
        __syncthreads();
    }
}

__device__ __forceinline__ float fast_exp2(float t) {
    float result;
    asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(t));
    return result;
}

// For t < 1000, and 0 below -1000. Float64 units are the bottleneck, so integers do what they can.
__device__ __forceinline__ double fast_exp2(double t) {
    constexpr int MANTISSA_BITS = 52;
    constexpr int EXPONENT_UNIT = 1 << (MANTISSA_BITS - 32);  // in the upper word
    constexpr unsigned UPPER_WORD_OF_MINUS_1000 = 0xc08f4000u;
    constexpr double ROUNDER = 1.5 * (1ll << (MANTISSA_BITS - EXP2_TABLE_BITS));
    constexpr double coefficients[] = {EXP2_COEFFICIENTS};
    constexpr int degree = sizeof coefficients / sizeof(double) - 1;

    const double rounded = t + ROUNDER;  // leaves t, in steps of the table, in the lower word
    const double fraction = t - (rounded - ROUNDER);
    double value = coefficients[degree];
#pragma unroll
    for (int i = degree - 1; i >= 0; i--) {
        value = fma(value, fraction, coefficients[i]);
    }

    const int steps = __double2loint(rounded);
    const double entry = exp2_table[steps & (EXP2_TABLE_SIZE - 1)];
    const int upper_word = __double2hiint(entry) + (steps >> EXP2_TABLE_BITS) * EXPONENT_UNIT;
    value *= __hiloint2double(upper_word, __double2loint(entry));
    return unsigned(__double2hiint(t)) > UPPER_WORD_OF_MINUS_1000 ? 0.0 : value;
}

template <int N>
__device__ __forceinline__ bool any_above_headroom(const float (&t)[N]) {
    float peak = t[0];
#pragma unroll
    for (int i = 1; i < N; i++) {
        peak = fmaxf(peak, t[i]);
    }
    return peak > float(HEADROOM);
}

// Positive doubles are in the same order as their upper words.
template <int N>
__device__ __forceinline__ bool any_above_headroom(const double (&t)[N]) {
    int peak = __double2hiint(t[0]);
#pragma unroll
    for (int i = 1; i < N; i++) {
        peak = max(peak, __double2hiint(t[i]));
    }
    return peak > __double2hiint(HEADROOM);
}

// Whether a tile's terms are compared with the offsets as they are added.
template <bool WATCHES>
struct Watching {
    static constexpr bool EACH_TERM = WATCHES;
};

struct RunningSum {
    Real offset = NO_OFFSET;
    Real part = 0;    // the present tile's terms
    Real total = 0;   // the earlier tiles'
    Real excess = 0;  // what rounding has added to the total
    Real spare = 0;   // the absolute tolerance, less the bounds of all that was skipped
    Real moments[MOMENTS ? MOMENTS : 1] = {};  // only the present tile's, if compensated
    Real earlier_moments[COMPENSATES_MOMENTS ? MOMENTS : 1] = {};

    // Turns exponents into terms, first raising the offset in the rare case that they need it.
    template <bool WATCHES, int N>
    __device__ __forceinline__ void exponentiate(Real (&exponents)[N]) {
        Real t[N];
#pragma unroll
        for (int i = 0; i < N; i++) {
            t[i] = exponents[i] - offset;
        }
        if (WATCHES && any_above_headroom(t)) {
            raise_offset(exponents);
#pragma unroll
            for (int i = 0; i < N; i++) {
                t[i] = exponents[i] - offset;
            }
        }
#pragma unroll
        for (int i = 0; i < N; i++) {
            exponents[i] = fast_exp2(t[i]);
        }
    }

    template <int N>
    __device__ __forceinline__ void raise_offset(const Real (&exponents)[N]) {
        Real raised = offset;
#pragma unroll
        for (int i = 0; i < N; i++) {
            raised = fmax(raised, floor(exponents[i]));
        }
        const Real shrink = fast_exp2(offset - raised);
        offset = raised;
        part *= shrink;
        total *= shrink;
        excess *= shrink;
        spare *= shrink;
#pragma unroll(MOMENT_UNROLL)
        for (int i = 0; i < MOMENTS; i++) {
            moments[i] *= shrink;
            if constexpr (COMPENSATES_MOMENTS) earlier_moments[i] *= shrink;
        }
    }

    // Compensated, so that rounding does not grow with the number of tiles.
    __device__ __forceinline__ void close_tile() {
        const Real added = part - excess;
        const Real new_total = total + added;
        excess = (new_total - total) - added;
        total = new_total;
        part = 0;
#pragma unroll(MOMENT_UNROLL)
        for (int i = 0; COMPENSATES_MOMENTS && i < MOMENTS; i++) {
            const Real new_moment = earlier_moments[i] + moments[i];
            moments[i] -= new_moment - earlier_moments[i];  // what rounding left out
            earlier_moments[i] = new_moment;
        }
    }

    // `out` is (partial sums, 2 + MOMENTS, m): offsets, totals, then moments.
    __device__ __forceinline__ void write(double* out, long long partial, int point, int m) const {
        out += partial * (2 + MOMENTS) * m + point;
        out[0] = offset;
        out[m] = total;
#pragma unroll(MOMENT_UNROLL)
        for (int i = 0; i < MOMENTS; i++) {
            out[(2ll + i) * m] = COMPENSATES_MOMENTS ? earlier_moments[i] : moments[i];
        }
    }
};

// Adds one tile to float32 sums, by `add(Watching<...>())`. The whole warp must call this.
// Once a tile has raised none of the warp's offsets, they are settled, and the next is added
// unwatched. If its sums then turn out too large, it is added afresh.
template <int N, class Add>
__device__ __forceinline__ void add_with_one_look(RunningSum (&sums)[N], bool& settled, Add add) {
    if (settled) {
        add(Watching<false>());
        bool too_large = false;
#pragma unroll
        for (int i = 0; i < N; i++) {
            too_large |= !(sums[i].part <= Real(LARGEST_PART));
        }
        if (!__any_sync(WHOLE_WARP, too_large)) return;
    }

    Real offsets[N];
#pragma unroll
    for (int i = 0; i < N; i++) {
        offsets[i] = sums[i].offset;
        sums[i].part = 0;
    }
    add(Watching<true>());
    bool raised = false;
#pragma unroll
    for (int i = 0; i < N; i++) {
        raised |= sums[i].offset != offsets[i];
    }
    settled = !__any_sync(WHOLE_WARP, raised);
}
