// One pass over a table: its copy, its extremes, an overview of its rows, and the sums behind its
// moments. `PassLoops.survey` in fastkde/_backends/passes.py describes it.
//
// The axes are cut into tiles. A block takes one tile of one group of the rows, with a partner tile
// for the products, and writes one record. The host merges the records, so there are no atomics.
// Long rows have a kernel of their own, in which a warp reads neighbouring entries of one row.
//
// Macros, from fastkde/_backends/gpu/pass_programs.py:
//   REAL       the table's type
//   D, WIDTH   the number of axes in all, and in a tile
//   WITH_SUMS  whether to sum the offsets and their products
//   AHEAD      how many long rows a thread loads at a time
//   THREADS, SAMPLES_FOR_MIDDLE

using Real = REAL;

constexpr int TILES = (D + WIDTH - 1) / WIDTH;
constexpr int PARTNERS = WITH_SUMS ? TILES : 1;
constexpr int WARP = 32;
constexpr int WARPS = THREADS / WARP;
constexpr double GOLDEN_RATIO_FRACTION = 0.6180339887498949;

// Where the parts of a record start
constexpr int LEAST = 0;
constexpr int GREATEST = LEAST + WIDTH;
constexpr int OFFSETS = GREATEST + WIDTH;
constexpr int PRODUCTS = OFFSETS + WIDTH;
constexpr int FIELDS = WITH_SUMS ? PRODUCTS + WIDTH * WIDTH : OFFSETS;

static_assert(SAMPLES_FOR_MIDDLE <= THREADS && FIELDS <= THREADS, "each needs a thread");

struct Table {
    const Real* entries;
    long long count;
    long long row_stride;
    long long axis_stride;

    __device__ __forceinline__ double at(long long row, int axis) const {
        return entries[row * row_stride + axis * axis_stride];
    }

    // Entry i of `spread_indices(count, size)`, for a size of at most `count`.
    __device__ __forceinline__ long long spread_row(long long i, long long size) const {
        const long long start = i * count / size;
        const long long length = (i + 1) * count / size - start;
        const double turns = (double)(i * i) * GOLDEN_RATIO_FRACTION;
        const long long jitter = (turns - floor(turns)) * length;
        return start + max(0LL, min(jitter, length - 1));
    }
};

// The last tile is padded by repeating the last axis.
__device__ __forceinline__ int axis_of(int tile, int k) {
    return min(tile * WIDTH + k, D - 1);
}

// Unlike fmin and fmax, these keep a NaN.
__device__ __forceinline__ double lesser(double a, double b) {
    return b < a || b != b ? b : a;
}
__device__ __forceinline__ double greater(double a, double b) {
    return b > a || b != b ? b : a;
}

// The median of a subsample on each of a tile's axes. Every block finds the same one.
// The whole block must call it.
__device__ __forceinline__ void find_origin(const Table& table, int tile, double* origin) {
    __shared__ double candidates[WIDTH][SAMPLES_FOR_MIDDLE];
    __shared__ double medians[WIDTH];
    const int size = min(table.count, (long long)SAMPLES_FOR_MIDDLE);
    const int own = threadIdx.x;
    if (own < WIDTH) medians[own] = 0;  // among NaNs, no candidate need have the middle rank
    if (own < size) {
        const long long row = table.spread_row(own, size);
        for (int k = 0; k < WIDTH; k++) candidates[k][own] = table.at(row, axis_of(tile, k));
    }
    __syncthreads();
    if (own < size) {
        for (int k = 0; k < WIDTH; k++) {
            const double x = candidates[k][own];
            int rank = 0;
            for (int other = 0; other < size; other++) {
                const double y = candidates[k][other];
                if (y < x || (y == x && other < own)) rank++;
            }
            if (rank == size / 2) medians[k] = x;
        }
    }
    __syncthreads();
#pragma unroll
    for (int k = 0; k < WIDTH; k++) origin[k] = medians[k];
    __syncthreads();  // before another call writes
}

__device__ __forceinline__ void write_overview(const Table& table, int kept, double* overview) {
    const long long block = (long long)blockIdx.y * gridDim.x + blockIdx.x;
    const long long threads = (long long)gridDim.x * gridDim.y * THREADS;
    const long long entries = (long long)kept * D;
    for (long long entry = block * THREADS + threadIdx.x; entry < entries; entry += threads) {
        overview[entry] = table.at(table.spread_row(entry / D, kept), entry % D);
    }
}

// Merges the threads' records into the block's. `records` is (gridDim.x, FIELDS, gridDim.y).
__device__ __forceinline__ void write_record(const double* own, double* records) {
    __shared__ double all[FIELDS][THREADS + 1];  // padded, so that rows start in different banks
#pragma unroll
    for (int field = 0; field < FIELDS; field++) all[field][threadIdx.x] = own[field];
    __syncthreads();
    const int field = threadIdx.x;
    if (field >= FIELDS) return;
    double merged = all[field][0];
    for (int thread = 1; thread < THREADS; thread++) {
        const double x = all[field][thread];
        if (field < GREATEST) {
            merged = lesser(merged, x);
        } else if (field < OFFSETS) {
            merged = greater(merged, x);
        } else {
            merged += x;
        }
    }
    records[((long long)blockIdx.x * FIELDS + field) * gridDim.y + blockIdx.y] = merged;
}

// `report` gets the (kept, D) overview, then the origin, then the records. The copies may be null.
extern "C" __global__ void survey(
    const Real* table,
    long long count,
    long long row_stride,
    long long axis_stride,
    int kept,
    Real* copy,
    double* widened_copy,
    double* report
) {
    const Table source = {table, count, row_stride, axis_stride};
    const int tile = TILES > 1 ? blockIdx.x / PARTNERS : 0;
    const int partner = blockIdx.x % PARTNERS;
    double* const reported_origin = report + (long long)kept * D;
    write_overview(source, kept, report);

    double origin[WIDTH] = {};
    double partner_origin[WIDTH] = {};
    if constexpr (WITH_SUMS) {
        find_origin(source, tile, origin);
        if constexpr (PARTNERS > 1) find_origin(source, partner, partner_origin);
#pragma unroll
        for (int k = 0; k < WIDTH; k++) {
            if constexpr (PARTNERS == 1) partner_origin[k] = origin[k];
            const bool reports = partner == 0 && blockIdx.y == 0 && threadIdx.x == 0;
            if (reports) reported_origin[axis_of(tile, k)] = origin[k];
        }
    }

    double own[FIELDS] = {};
#pragma unroll
    for (int k = 0; k < WIDTH; k++) {
        own[LEAST + k] = source.at(0, axis_of(tile, k));
        own[GREATEST + k] = own[LEAST + k];
    }
    const long long step = (long long)gridDim.y * THREADS;
    for (long long row = (long long)blockIdx.y * THREADS + threadIdx.x; row < count; row += step) {
        double x[WIDTH];
#pragma unroll
        for (int k = 0; k < WIDTH; k++) {
            x[k] = source.at(row, axis_of(tile, k));
            own[LEAST + k] = lesser(own[LEAST + k], x[k]);
            own[GREATEST + k] = greater(own[GREATEST + k], x[k]);
        }
#if WITH_SUMS
#pragma unroll
        for (int j = 0; j < WIDTH; j++) {
            own[OFFSETS + j] += x[j] - origin[j];
            const double offset = source.at(row, axis_of(partner, j)) - partner_origin[j];
#pragma unroll
            for (int k = 0; k < WIDTH; k++) {
                double& product = own[PRODUCTS + j * WIDTH + k];
                product = fma(offset, x[k] - origin[k], product);
            }
        }
#endif
        if (copy && partner == 0) {
#pragma unroll
            for (int k = 0; k < WIDTH; k++) copy[row * D + axis_of(tile, k)] = x[k];
        }
        if (widened_copy && partner == 0) {
#pragma unroll
            for (int k = 0; k < WIDTH; k++) widened_copy[row * D + axis_of(tile, k)] = x[k];
        }
    }
    write_record(own, reported_origin + D);
}

// As `survey`, without the sums, for a table that lies by rows and is stored in its own type.
// A block takes a warp's width of axes. `report` gets the overview, then the extremes, as
// (2, D, gridDim.y).
extern "C" __global__ void survey_long_rows(
    const Real* table,
    long long count,
    int kept,
    Real* copy,
    double* report
) {
    __shared__ double leasts[WARPS][WARP];
    __shared__ double greatests[WARPS][WARP];
    const Table source = {table, count, D, 1};
    write_overview(source, kept, report);

    const int lane = threadIdx.x % WARP;
    const int warp = threadIdx.x / WARP;
    const int axis = min((int)blockIdx.x * WARP + lane, D - 1);  // spare lanes repeat the last
    double least = source.at(0, axis);
    double greatest = least;
    const long long step = (long long)gridDim.y * WARPS;
    const long long start = (long long)blockIdx.y * WARPS + warp;
    for (long long first = start; first < count; first += step * AHEAD) {
        // All are loaded before any is stored, so that their waits for the memory overlap.
        long long places[AHEAD];
        Real x[AHEAD];
#pragma unroll
        for (int k = 0; k < AHEAD; k++) {
            places[k] = min(first + k * step, count - 1) * D + axis;
            x[k] = table[places[k]];
        }
#pragma unroll
        for (int k = 0; k < AHEAD; k++) {
            least = lesser(least, x[k]);
            greatest = greater(greatest, x[k]);
            if (copy) copy[places[k]] = x[k];
        }
    }

    leasts[warp][lane] = least;
    greatests[warp][lane] = greatest;
    __syncthreads();
    if (warp != 0) return;
    for (int other = 1; other < WARPS; other++) {
        least = lesser(least, leasts[other][lane]);
        greatest = greater(greatest, greatests[other][lane]);
    }
    double* const records = report + (long long)kept * D;
    records[(long long)axis * gridDim.y + blockIdx.y] = least;
    records[(long long)(D + axis) * gridDim.y + blockIdx.y] = greatest;
}
