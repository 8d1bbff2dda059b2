// The moments of many small groups: one thread for each entry of a group's record.
// fastkde/_backends/batch_loops.py describes the arrays.
//
// Macros, from fastkde/_backends/gpu/batch_programs.py:
//   STORED        the type of the coordinates
//   HAS_RESIDUAL  a row is d values, then d residuals
//   THREADS       in a block
//   ORIGIN_ROW, OFFSETS_ROW, FIRST_PRODUCTS_ROW

using Stored = STORED;

__device__ __forceinline__ double offset_along(
    const Stored* row, const Stored* origin, int d, int axis
) {
    const double value = double(row[axis]) - double(origin[axis]);
    return HAS_RESIDUAL ? value + (double(row[d + axis]) - double(origin[d + axis])) : value;
}

// `weights` is null if they are equal.
extern "C" __global__ void __launch_bounds__(THREADS) group_moments(
    const Stored* coordinates,
    const double* weights,
    const long long* starts,
    const long long* stops,
    const long long* origins,
    long long groups,
    int d,
    bool diagonal,
    double* records
) {
    const long long entry = (long long)blockIdx.x * THREADS + threadIdx.x;
    const int record_rows = FIRST_PRODUCTS_ROW + (diagonal ? 1 : d);
    const long long group = entry / d / record_rows;
    if (group >= groups) return;
    const int axis = entry % d;
    const int record_row = entry / d % record_rows;
    const int other = diagonal ? axis : record_row - FIRST_PRODUCTS_ROW;
    const long long columns = HAS_RESIDUAL ? 2 * d : d;
    const Stored* origin = coordinates + origins[group] * columns;
    if (record_row == ORIGIN_ROW) {
        records[entry] = origin[axis];
        return;
    }

    double total = 0;
    for (long long i = starts[group]; i < stops[group]; i++) {
        const Stored* row = coordinates + i * columns;
        double term = (weights ? weights[i] : 1.0) * offset_along(row, origin, d, axis);
        if (record_row != OFFSETS_ROW) term *= offset_along(row, origin, d, other);
        total += term;
    }
    records[entry] = total;
}
