// One point's sum, kept in units of 2^offset so that it neither underflows nor overflows.
// Macros: REAL; EXP2, the coefficients of 2^t for |t| <= 1/32, lowest first; MOMENTS.
#pragma once

using Real = REAL;
constexpr Real HEADROOM = 24;  // how far, in powers of two, a term may rise above its offset
constexpr Real NO_OFFSET = sizeof(Real) == 4 ? -3.4e38 : -1.79e308;

__device__ __forceinline__ Real infinity() { return __int_as_float(0x7f800000); }

__shared__ double sixteenths[16];  // 2^(i/16). So short a table has no bank conflicts.

// Every thread of the block must call this first.
__device__ __forceinline__ void prepare_exp2() {
    if constexpr (sizeof(Real) == 8) {
        if (threadIdx.x < 16) sixteenths[threadIdx.x] = exp2(threadIdx.x / 16.0);
        __syncthreads();
    }
}

__device__ __forceinline__ float fast_exp2(float t) {
    float result;
    asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(t));
    return result;
}

// For t < 1000. Range checks are done on integers, as float64 units are the bottleneck.
__device__ __forceinline__ double fast_exp2(double t) {
    constexpr double rounder = 0x1.8p48, coefficients[] = {EXP2};
    constexpr int degree = sizeof coefficients / sizeof(double) - 1;
    const double rounded = t + rounder, fraction = t - (rounded - rounder);
    double value = coefficients[degree];
#pragma unroll
    for (int i = degree - 1; i >= 0; i--) value = fma(value, fraction, coefficients[i]);
    const int steps = __double2loint(rounded);
    const double entry = sixteenths[steps & 15];
    value *= __hiloint2double(__double2hiint(entry) + (steps >> 4) * (1 << 20), __double2loint(entry));
    return unsigned(__double2hiint(t)) > 0xc08f4000u ? 0.0 : value;  // below -1000
}

template <int N> __device__ __forceinline__ bool any_above_headroom(const float (&t)[N]) {
    float peak = t[0];
#pragma unroll
    for (int i = 1; i < N; i++) peak = fmaxf(peak, t[i]);
    return peak > HEADROOM;
}

template <int N> __device__ __forceinline__ bool any_above_headroom(const double (&t)[N]) {
    int peak = __double2hiint(t[0]);
#pragma unroll
    for (int i = 1; i < N; i++) peak = max(peak, __double2hiint(t[i]));
    return peak > __double2hiint(HEADROOM);
}

struct RunningSum {
    Real offset = NO_OFFSET, part = 0, total = 0;
    Real excess = 0;  // what rounding has added to the total
    Real spare = 0;   // the absolute tolerance, less the bounds of all that was skipped
    Real moments[MOMENTS ? MOMENTS : 1] = {};

    // Turns exponents into terms, first raising the offset in the rare case that they need it.
    template <int N> __device__ __forceinline__ void exponentiate(Real (&exponents)[N]) {
        Real t[N];
#pragma unroll
        for (int i = 0; i < N; i++) t[i] = exponents[i] - offset;
        if (any_above_headroom(t)) {
            Real raised = offset;
#pragma unroll
            for (int i = 0; i < N; i++) raised = fmax(raised, floor(exponents[i]));
            const Real shrink = fast_exp2(offset - raised);
            offset = raised, part *= shrink, total *= shrink, excess *= shrink, spare *= shrink;
#pragma unroll(MOMENTS <= 32 ? 32 : 1)
            for (int i = 0; i < MOMENTS; i++) moments[i] *= shrink;
#pragma unroll
            for (int i = 0; i < N; i++) t[i] = exponents[i] - offset;
        }
#pragma unroll
        for (int i = 0; i < N; i++) exponents[i] = fast_exp2(t[i]);
    }

    // Compensated, so that rounding does not grow with the number of tiles.
    __device__ __forceinline__ void close_tile() {
        const Real added = part - excess, sum = total + added;
        excess = (sum - total) - added, total = sum, part = 0;
    }

    // `out` is (partial sums, 2 + MOMENTS, m): offsets, totals, then moments.
    __device__ __forceinline__ void write(double* out, long long partial, int point, int m) const {
        out += partial * (2 + MOMENTS) * m + point;
        out[0] = offset, out[m] = total;
#pragma unroll(MOMENTS <= 32 ? 32 : 1)
        for (int i = 0; i < MOMENTS; i++) out[(2ll + i) * m] = moments[i];
    }
};
