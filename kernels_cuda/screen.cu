// The screen: a warp scores one point's row of float16 products, and computes the pairs that
// survive in float64. fastkde/_backends/screen_loops.py defines the scores, the rule and the sums.
//
// Macros, from fastkde/_backends/gpu/screen_programs.py:
//   REAL                        the type of the samples' table
//   THREADS, WARP               in a block, and in a warp
//   SQUARED, COMPACT            as in `Rule`
//   VALUE, GRADIENT, HESSIAN    whether each is wanted
//   HAS_VALUES                  the samples have some, whose sums follow the first column
//   ALIKE                       as in `Samples`
//   LOADS                       that a lane has in flight
//   SMALLEST_DIVISOR            see fastkde/_margins/backends.py

using Real = REAL;

constexpr unsigned ALL_LANES = ~0u;
constexpr int OCTET = 8;  // products in one load
constexpr int NONE = -1;  // in place of a sample's number within the span
constexpr int LOADS_IN_FLIGHT = LOADS;  // a pragma expands no macro

__device__ __forceinline__ float infinity() {
    return __int_as_float(0x7f800000);
}

__device__ __forceinline__ float from_float16(unsigned short bits) {
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
    return value;
}

__device__ __forceinline__ void load_octet(const float* array, int octet, float* out) {
    for (int half = 0; half < 2; half++) {
        const float4 four = reinterpret_cast<const float4*>(array)[2 * octet + half];
        out[4 * half] = four.x;
        out[4 * half + 1] = four.y;
        out[4 * half + 2] = four.z;
        out[4 * half + 3] = four.w;
    }
}

// These two give every lane the same bits.
__device__ __forceinline__ double warp_sum(double x) {
    for (int step = WARP / 2; step; step /= 2) x += __shfl_xor_sync(ALL_LANES, x, step);
    return x;
}

template <class T>
__device__ __forceinline__ T warp_max(T x) {
    for (int step = WARP / 2; step; step /= 2) x = fmax(x, __shfl_xor_sync(ALL_LANES, x, step));
    return x;
}

// One point's scores, for the samples of the span.
struct Scores {
    const uint4* products;
    const float* lengths;
    const float* heights;
    const float* slopes;
    float point_length;
    float gain;
    float bias;
    float kept;

    __device__ __forceinline__ void of_octet(int octet, float* scores) const {
        const uint4 packed = products[octet];
        const unsigned words[] = {packed.x, packed.y, packed.z, packed.w};
        float length[OCTET];
        float height[OCTET];
        float slope[OCTET];
        load_octet(lengths, octet, length);
        if (!ALIKE) {
            load_octet(heights, octet, height);
            load_octet(slopes, octet, slope);
        }
#pragma unroll
        for (int k = 0; k < OCTET; k++) {
            const float product = from_float16((unsigned short)(words[k / 2] >> 16 * (k % 2)));
            const float squares = kept * (length[k] * length[k] + point_length * point_length);
            const float cross = length[k] * point_length * (gain * product + bias);
            const float least = fmaxf(squares - cross, 0.0f);
            const float v = SQUARED ? least : sqrtf(least);
            scores[k] = ALIKE ? heights[0] - slopes[0] * v : height[k] - slope[k] * v;
        }
    }
};

// One point's sums. A warp's lanes call each method together, and each has its own columns.
struct ExactSums {
    const Real* samples;  // from the span's start, as are the next three
    const double* log_weights;
    const double* inverse_scales;
    const double* values;
    const double* point;
    const double* factors;
    const double* polynomials;
    const double* shares;
    double* gradient;
    double* hessian;
    double* value_sums;
    long long value_columns;
    int d;
    int coefficients;
    int lane;
    double power;
    double rate;
    bool watches_tip;

    double offset;     // the same in every lane
    double threshold;  // likewise
    double value;      // this lane's part, as are the next two
    double clearance;
    int count;

    __device__ __forceinline__ double along(int sample, int k) const {
        return ((double)samples[(long long)sample * d + k] - point[k]) * factors[k];
    }

    __device__ __forceinline__ double polynomial(int order, double v) const {
        double total = 0;
        for (int degree = coefficients - 1; degree >= 0; degree--) {
            total = total * v + polynomials[order * coefficients + degree];
        }
        return total;
    }

    // Each lane offers its sample in turn, and the whole warp measures it.
    __device__ __forceinline__ double squared_distance(int own) const {
        double result = infinity();
        for (unsigned left = __ballot_sync(ALL_LANES, own != NONE); left; left &= left - 1) {
            const int from = __ffs(left) - 1;
            const int sample = __shfl_sync(ALL_LANES, own, from);
            double squares = 0;
#pragma unroll 4
            for (int k = lane; k < d; k += WARP) {
                const double u = along(sample, k);
                squares += u * u;
            }
            squares = warp_sum(squares);
            if (lane == from) result = squares * (inverse_scales[own] * inverse_scales[own]);
        }
        return result;
    }

    // A distance of 0 does not tell, as squares underflow.
    __device__ __forceinline__ bool is_the_point(int sample) const {
        bool is_equal = true;
        for (int k = 0; k < d; k++) is_equal &= along(sample, k) == 0;
        return is_equal;
    }

    // As `Rule` defines it.
    __device__ __forceinline__ double size(double v) const {
        const double slope = polynomial(1, v);
        double least = infinity();
        if (VALUE) least = shares[0] * fabs(polynomial(0, v));
        if (GRADIENT) {
            const double stretch = SQUARED ? 2 * sqrt(v) : fmin(v / SMALLEST_DIVISOR, 1.0);
            least = fmin(least, shares[1] * fabs(slope) * stretch);
        }
        if (HESSIAN) {
            const double along_ray = slope + 2 * v * polynomial(2, v);
            least = fmin(least, shares[2] * 2 * fmax(fabs(slope), fabs(along_ray)));
        }
        return least;
    }

    // Row k of the Hessian's upper triangle has its entry (k, l) at this plus l.
    __device__ __forceinline__ double* hessian_row(int k) const {
        return hessian + (long long)k * (2 * d - k - 1) / 2;
    }

    __device__ __forceinline__ void raise_offset(double higher) {
        const double shrinking = exp(offset - higher);
        offset = higher;
        value *= shrinking;
        for (int l = lane; l < d; l += WARP) {
            if (GRADIENT) gradient[l] *= shrinking;
            for (int k = 0; HESSIAN && k <= l; k++) hessian_row(k)[l] *= shrinking;
        }
        for (long long k = lane; HAS_VALUES && k < value_columns; k += WARP) {
            value_sums[k] *= shrinking;
        }
    }

    __device__ __forceinline__ void add_values(int own, double own_term) {
        for (unsigned left = __ballot_sync(ALL_LANES, own_term != 0); left; left &= left - 1) {
            const int from = __ffs(left) - 1;
            const int sample = __shfl_sync(ALL_LANES, own, from);
            const double term = __shfl_sync(ALL_LANES, own_term, from);
            for (long long k = lane; k < value_columns; k += WARP) {
                value_sums[k] += term * values[sample * value_columns + k];
            }
        }
    }

    __device__ __forceinline__ void add_derivatives(int own, double envelope, double v) {
        const double own_slope = envelope * polynomial(1, v);
        const double own_pull = SQUARED ? 2 * own_slope : own_slope / fmax(v, SMALLEST_DIVISOR);
        const double own_curvature = HESSIAN ? 4 * envelope * polynomial(2, v) : 0;
        for (unsigned left = __ballot_sync(ALL_LANES, envelope > 0); left; left &= left - 1) {
            const int from = __ffs(left) - 1;
            const int sample = __shfl_sync(ALL_LANES, own, from);
            const double pull = __shfl_sync(ALL_LANES, own_pull, from);
            const double curvature = HESSIAN ? __shfl_sync(ALL_LANES, own_curvature, from) : 0;
            const double scale = inverse_scales[sample];
            for (int l = lane; l < d; l += WARP) {
                const double u = scale * along(sample, l);
                if (GRADIENT) gradient[l] += pull * u;
                for (int k = 0; HESSIAN && k <= l; k++) {
                    hessian_row(k)[l] += curvature * u * (scale * along(sample, k));
                }
                if (HESSIAN) hessian_row(l)[l] += pull;
            }
        }
    }

    // Adds a sample, or `NONE`, from each lane.
    __device__ __forceinline__ void add(int own) {
        const double squares = squared_distance(own);
        const double v = SQUARED ? squares : sqrt(squares);
        double exponent = -infinity();
        double own_threshold = threshold;
        if (v < infinity()) {
            count++;
            if (watches_tip && (v > 0 || !SQUARED)) clearance = fmin(clearance, sqrt(squares));
            if (COMPACT) {
                clearance = fmin(clearance, fabs(1 - v));
                if (v < 1) exponent = log_weights[own] + power * log(1 - v);
            } else {
                exponent = log_weights[own] - rate * v;
                own_threshold = fmax(threshold, exponent + log(size(v)));
            }
            if (!VALUE && !HESSIAN && v == 0 && is_the_point(own)) exponent = -infinity();
        }
        threshold = warp_max(own_threshold);
        const double highest = warp_max(exponent);
        if (highest > offset) raise_offset(highest);

        const double envelope = exp(exponent - offset);
        const double term = VALUE && envelope > 0 ? envelope * polynomial(0, v) : 0;
        value += term;
        if (HAS_VALUES) add_values(own, term);
        if (GRADIENT || HESSIAN) add_derivatives(own, envelope, v);
    }
};

// `products` is (m, octets). The samples' arrays start at the span, whose first n are real.
// `leave_out` counts from `start` samples before that.
extern "C" __global__ void __launch_bounds__(THREADS) screen(
    const uint4* products,
    int octets,
    float gain,
    float bias,
    float kept,
    const Real* samples,
    const float* sample_lengths,
    const float* heights,
    const float* slopes,
    const double* log_weights,
    const double* inverse_scales,
    const double* values,
    long long start,
    int n,
    int d,
    const double* points,
    const float* point_lengths,
    int m,
    const double* factors,
    double power,
    double rate,
    const double* polynomials,
    int coefficients,
    const double* shares,
    bool watches_tip,
    long long columns,
    long long value_column,
    long long gradient_column,
    long long hessian_column,
    double* offsets,
    double* totals,
    double* thresholds,
    long long* counts,
    double* clearances,
    const long long* leave_out
) {
    const int lane = threadIdx.x % WARP;
    const long long j = (long long)blockIdx.x * (THREADS / WARP) + threadIdx.x / WARP;
    if (j >= m) return;  // a whole warp
    const long long left_out = leave_out[j] - start;
    double* row = totals + j * columns;
    const Scores scores = {
        products + j * octets, sample_lengths, heights, slopes, point_lengths[j], gain, bias, kept
    };
    ExactSums sums;
    sums.samples = samples;
    sums.log_weights = log_weights;
    sums.inverse_scales = inverse_scales;
    sums.values = values;
    sums.point = points + j * d;
    sums.factors = factors;
    sums.polynomials = polynomials;
    sums.shares = shares;
    sums.gradient = GRADIENT ? row + gradient_column : nullptr;
    sums.hessian = HESSIAN ? row + hessian_column : nullptr;
    sums.value_sums = row + 1;
    sums.value_columns = columns - 1;
    sums.d = d;
    sums.coefficients = coefficients;
    sums.lane = lane;
    sums.power = power;
    sums.rate = rate;
    sums.watches_tip = watches_tip;
    sums.offset = offsets[j];
    sums.threshold = thresholds[j];
    sums.value = VALUE && lane == 0 ? row[value_column] : 0;
    sums.clearance = clearances[j];
    sums.count = 0;

    // The best pair goes first, so that the others meet a threshold that is already high.
    float best = -infinity();
    int own_best = NONE;
#pragma unroll LOADS_IN_FLIGHT
    for (int octet = lane; octet < octets; octet += WARP) {
        float found[OCTET];
        scores.of_octet(octet, found);
#pragma unroll
        for (int k = 0; k < OCTET; k++) {
            if (found[k] > best) {
                best = found[k];
                own_best = OCTET * octet + k;
            }
        }
    }
    const float best_of_all = warp_max(best);
    if (!(best_of_all > sums.threshold)) return;  // a whole warp
    const int best_lane = __ffs(__ballot_sync(ALL_LANES, best == best_of_all)) - 1;
    const int first = lane == best_lane && own_best < n && own_best != left_out ? own_best : NONE;
    sums.add(first);

    // Each lane moves on to its next survivor by itself, and then they all add one.
    int octet = lane - WARP;
    unsigned survivors = 0;
    while (true) {
        const float threshold = (float)sums.threshold;
        while (!survivors && best > threshold && octet + WARP < octets) {
            octet += WARP;
            float found[OCTET];
            scores.of_octet(octet, found);
#pragma unroll
            for (int k = 0; k < OCTET; k++) {
                const int sample = OCTET * octet + k;
                const bool is_new = sample < n && sample != left_out && sample != first;
                if (found[k] > threshold && is_new) survivors |= 1u << k;
            }
        }
        if (!__any_sync(ALL_LANES, survivors != 0)) break;
        sums.add(survivors ? OCTET * octet + __ffs(survivors) - 1 : NONE);
        survivors &= survivors - 1;
    }

    const double value = warp_sum(sums.value);
    const double count = warp_sum(sums.count);
    const double clearance = -warp_max(-sums.clearance);
    if (lane != 0) return;
    if (VALUE) row[value_column] = value;
    offsets[j] = sums.offset;
    thresholds[j] = sums.threshold;
    counts[j] += (long long)count;
    clearances[j] = clearance;
}
