// What follows each block of the library's product: fastkde/_backends/gpu/library.py has the steps.
// A block has a row for each sample and a column for each point, and its rows are cut into runs.
// Column m belongs to no point. It carries the canary, which only exact products leave whole.
//
// Macros, beyond those of running_sum.cuh:
//   THREADS         in a block of threads
//   RUN, CANARY     see fastkde/_margins/backends.py
//   ROWS            that a thread reads at a time
//   EXCLUDING       each point leaves out one sample
//   SECOND_PRODUCT  the terms replace the dot products, to be multiplied by the samples or
//                   by their values
#include "running_sum.cuh"

constexpr int OFFSET_ROW = 0;
constexpr int TOTAL_ROW = 1;
constexpr int FIRST_AXIS_ROW = 3;  // after the total again, as the first moment
constexpr int ROWS_PER_TILE = 32;  // whose terms are added plainly

__device__ __forceinline__ Real not_a_number() {
    return __int_as_float(0x7fc00000);
}

// Each thread sums one point's terms over one run. `run_sums` is (runs, 2, m): offsets and totals.
// `weights` and `first_sample` are those of the block's first row.
extern "C" __global__ void __launch_bounds__(THREADS) sum_runs(
    Real* block,
    long long columns,
    int m,
    const Real* weights,
    long long first_sample,
    const long long* leave_out,
    double* run_sums
) {
    prepare_exp2();
    const int point = blockIdx.x * THREADS + threadIdx.x;
    if (point >= m) return;
    const long long first_row = (long long)blockIdx.y * RUN;
    Real* own = block + first_row * columns + point;
    const long long left_out = EXCLUDING ? leave_out[point] - first_sample - first_row : -1;

    auto read = [&](int row, Real (&exponents)[ROWS]) {
#pragma unroll
        for (int r = 0; r < ROWS; r++) {
            const Real exponent = weights[first_row + row + r] - own[(row + r) * columns];
            exponents[r] = EXCLUDING && row + r == left_out ? -infinity() : exponent;
        }
    };

    RunningSum sum;
    Real terms[ROWS];  // at first as exponents
    // Terms that are written out must all have one offset, so it is found first.
    for (int row = 0; SECOND_PRODUCT && row < RUN; row += ROWS) {
        read(row, terms);
#pragma unroll
        for (int r = 0; r < ROWS; r++) {
            sum.offset = fmax(sum.offset, terms[r]);
        }
    }
    sum.offset = floor(sum.offset);

    for (int row = 0; row < RUN; row += ROWS) {
        read(row, terms);
        sum.exponentiate<!SECOND_PRODUCT>(terms);
#pragma unroll
        for (int r = 0; r < ROWS; r++) {
            sum.part += terms[r];
            if constexpr (SECOND_PRODUCT) own[(row + r) * columns] = terms[r];
        }
        if ((row + ROWS) % ROWS_PER_TILE == 0) sum.close_tile();
    }

    if (block[first_row * columns + m] != Real(CANARY)) sum.total = not_a_number();
    sum.write(run_sums, blockIdx.y, point, m);
}

// Adds a block's runs to the sums `before`, which are null at first. Each thread takes one row of
// one point's sums, laid out as `RunningSum::write` does. `products` are those of the second
// product, (runs, padded_axes, columns), in which axis d is the canary's.
extern "C" __global__ void __launch_bounds__(THREADS) merge_runs(
    const double* run_sums,
    int runs,
    int m,
    const Real* products,
    int d,
    long long padded_axes,
    long long columns,
    int rows,
    const double* before,
    double* after
) {
    prepare_exp2();
    const long long entry = (long long)blockIdx.x * THREADS + threadIdx.x;
    if (entry >= (long long)(rows - TOTAL_ROW) * m) return;
    const int point = entry % m;
    const long long row = TOTAL_ROW + entry / m;
    auto of_run = [&](long long run, int which) { return run_sums[(2 * run + which) * m + point]; };
    auto product = [&](long long run, long long axis, int column) {
        return products[(run * padded_axes + axis) * columns + column];
    };

    double offset = before ? before[point] : NO_OFFSET;
    for (int run = 0; run < runs; run++) {
        offset = fmax(offset, of_run(run, OFFSET_ROW));
    }
    // Offsets are whole numbers, whose powers of two are exact in either precision.
    auto shrink = [&](double from) { return fast_exp2(Real(from - offset)); };

    double total = 0;
    for (int run = 0; run < runs; run++) {
        double part;
        if (row < FIRST_AXIS_ROW) {
            part = of_run(run, TOTAL_ROW);
            if (SECOND_PRODUCT && !(product(run, d, m) > RUN * CANARY)) part = not_a_number();
        } else {
            part = product(run, row - FIRST_AXIS_ROW, point);
        }
        total = fma(part, double(shrink(of_run(run, OFFSET_ROW))), total);
    }
    if (before) total = fma(before[row * m + point], double(shrink(before[point])), total);
    after[row * m + point] = total;
    if (row == TOTAL_ROW) after[point] = offset;
}
