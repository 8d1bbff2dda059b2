// Many small groups: one thread for each result, which goes through all of its group's rows.
// fastkde/_backends/batch_loops.py describes the arrays. Those of the groups start at the first
// that this launch takes.
//
// Macros, beyond those of the headers:
//   THREADS  in a block
#include "operands.cuh"

// A thread's point, as `add_block` reads it.
struct Point {
    const Real* __restrict__ coordinates;
    long long leave_out[1];

    __device__ __forceinline__ Real at(int, int k) const {
        return coordinates[k];
    }
};

// The last group whose results start at or before this one.
__device__ __forceinline__ long long group_of(
    const long long* __restrict__ edges, long long groups, long long result
) {
    long long low = 0;
    long long high = groups;
    while (high - low > 1) {
        const long long middle = (low + high) / 2;
        if (edges[middle] <= result) {
            low = middle;
        } else {
            high = middle;
        }
    }
    return low;
}

extern "C" __global__ void __launch_bounds__(THREADS) sum_groups(
    const Stored* coordinates,
    const Real* weights,
    int weight_stride,
    const long long* starts,
    const long long* stops,
    const Real* matrices,
    long long matrix_stride,
    const Real* polynomials,
    const Real* log_factors,
    const Real* points,
    const long long* edges,
    long long groups,
    bool are_shared,
    const long long* leave_out,
    double* scales,
    double* totals
) {
    constexpr double LOG_2 = 0.6931471805599453;
    prepare_exp2();
    const long long result = edges[0] + (long long)blockIdx.x * THREADS + threadIdx.x;
    if (result >= edges[groups]) return;

    const long long group = group_of(edges, groups, result);
    const long long index = are_shared ? result - edges[group] : result;
    const Point point = {points + index * COLUMNS, {EXCLUDING ? leave_out[index] : -1}};
    Real if_not_finite = 0;  // becomes NaN for a NaN, and stays 0 for an infinity
    bool is_finite = true;
    for (int k = 0; k < D; k++) {
        const Real x = point.at(0, k);
        if (x != x) if_not_finite = x;
        is_finite &= fabs(x) < infinity();
    }

    Samples samples = {};
    samples.coordinates = coordinates;
    samples.weights = weights;
    samples.weight_stride = weight_stride;
    const Real* matrix = matrices + group * matrix_stride;
    const Profile profile = {polynomials};
    const long long stop = stops[group];
    RunningSum sums[1];
    for (long long start = starts[group]; is_finite && start < stop; start += ROWS) {
        add_block<true>(DirectTile{samples, start, stop}, 0, 1, point, matrix, profile, sums);
    }
    scales[result] = log_factors[group] + (COMPACT ? 0 : sums[0].offset * LOG_2);
    totals[result] = is_finite ? sums[0].part : if_not_finite;
}
