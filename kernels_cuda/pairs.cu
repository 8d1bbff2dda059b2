// The direct sum, over a range of samples or a tree of them. Warps work on their own.
// Each thread has POINTS points. With SLICES = 32, a warp shares its points and divides the samples,
// which keeps the device busy when points are few. Further macros: THREADS, PRUNED, EXCLUDING.
#include "terms.cuh"

constexpr unsigned WHOLE_WARP = ~0u;
constexpr int WARPS = THREADS / 32;
constexpr int TILE = 64 * SLICES;
constexpr bool STAGED = SLICES == 1 && COLUMNS <= 16;

struct Samples {
    const Real *__restrict__ coordinates, *__restrict__ weights, *__restrict__ narrowing;
    int weight_stride;
};

// Samples `start` to `stop`, read from global memory. Later rows repeat the last, with no weight.
struct DirectTile {
    Samples samples;
    long long start, stop;

    __device__ __forceinline__ long long index(int row) const { return min(start + row, stop - 1); }
    __device__ __forceinline__ Real at(int row, int k) const { return samples.coordinates[index(row) * COLUMNS + k]; }
    __device__ __forceinline__ Real narrowing(int row) const { return samples.narrowing[index(row)]; }
    __device__ __forceinline__ Real weight(int row) const {
        return start + row < stop ? samples.weights[index(row) * samples.weight_stride] : COMPACT ? 0 : -infinity();
    }
};

struct __align__(16) Stage {
    Real coordinates[STAGED ? TILE * COLUMNS : 4], weights[STAGED ? TILE : 4], narrowing[STAGED && ADAPTIVE ? TILE : 4];
};

// The same samples, copied to shared memory, where a warp reads them with wide broadcasts.
struct StagedTile {
    const Stage& stage;
    long long start;

    __device__ __forceinline__ StagedTile(Stage& to, const DirectTile& from) : stage(to), start(from.start) {
        __syncwarp();
#pragma unroll
        for (int i = 0; i < TILE * COLUMNS; i += 32) {
            const int entry = i + threadIdx.x % 32;
            to.coordinates[entry] = from.at(entry / COLUMNS, entry % COLUMNS);
        }
        for (int row = threadIdx.x % 32; row < TILE; row += 32) {
            to.weights[row] = from.weight(row);
            if constexpr (ADAPTIVE) to.narrowing[row] = from.narrowing(row);
        }
        __syncwarp();
    }
    __device__ __forceinline__ Real at(int row, int k) const { return stage.coordinates[row * COLUMNS + k]; }
    __device__ __forceinline__ Real narrowing(int row) const { return stage.narrowing[row]; }
    __device__ __forceinline__ Real weight(int row) const { return stage.weights[row]; }
};

// A thread's points: in registers if they fit, else read as needed.
struct Points {
    static constexpr bool HELD = COLUMNS <= 16;
    const Real* __restrict__ columns;  // (coordinates, m)
    int m, index[POINTS];
    long long excluded[POINTS];
    Real held[POINTS][HELD ? COLUMNS : 1];

    __device__ __forceinline__ Real read(int p, int k) const {
        return columns[(long long)k * m + min(index[p], m - 1)];
    }
    __device__ __forceinline__ Real at(int p, int k) const { return HELD ? held[p][HELD ? k : 0] : read(p, k); }
    // In the frame of the tree's boxes.
    __device__ __forceinline__ Real whitened(int p, int k) const { return RAW ? read(p, COLUMNS + k) : at(p, k); }
};

// See `Pruning` in fastkde/backends/protocol.py.
__device__ __forceinline__ Real node_bound(const Real* __restrict__ nodes, int node, const Points& points, int p) {
    const Real* box = nodes + node * (2ll * D + 2);
    Real v = 0;
#pragma unroll(AXIS_UNROLL)
    for (int k = 0; k < D; k++) {
        const Real x = points.whitened(p, k), gap = fmax(fmax(box[k] - x, x - box[D + k]), Real(0));
        v = PRODUCT && COMPACT ? fmax(v, gap) : PRODUCT && !SQUARED ? v + gap : fma(gap, gap, v);
    }
    return fma(SQUARED || PRODUCT || COMPACT ? v : sqrt(v), box[2 * D], box[2 * D + 1]);
}

// Whether the node fits the remaining error budget of every point in the warp. If so, it is charged to them.
__device__ __forceinline__ bool skip(const Real (&bounds)[POINTS], Real rtol, RunningSum (&sums)[POINTS]) {
    Real most[POINTS];
    bool needed = false;
#pragma unroll
    for (int p = 0; p < POINTS; p++) {
        most[p] = COMPACT ? bounds[p] : fast_exp2(fmin(bounds[p] - sums[p].offset, Real(100)));
        const Real allowed = COMPACT ? 0 : fma(fabs(sums[p].total), rtol, sums[p].spare) * Real(SKIP_SHARE);
        needed |= most[p] > fmax(allowed, Real(0));
    }
    if (__any_sync(WHOLE_WARP, needed)) return false;
#pragma unroll
    for (int p = 0; p < POINTS; p++) sums[p].spare -= most[p];
    return true;
}

extern "C" __global__ void __launch_bounds__(THREADS) sum_pairs(
    const Real* coordinates, const Real* weights, int weight_stride, const Real* narrowing, const Real* matrix,
    const Real* polynomials, long long start, long long stop, const Real* columns, int m, const long long* excluded,
    const Real* log2_atol, const Real* nodes, int leaves, int leaf, Real rtol, double* out
) {
    __shared__ Stage stages[WARPS];
    prepare_exp2();
    const int lane = threadIdx.x % 32, warp = threadIdx.x / 32, slice = lane % SLICES;
    const int first = (blockIdx.x * WARPS + warp) * (32 / SLICES * POINTS);
    if (first >= m) return;

    const Samples samples{coordinates, weights, narrowing, weight_stride};
    const Profile profile{polynomials};
    Points points{columns, m};
    RunningSum sums[POINTS];
#pragma unroll
    for (int p = 0; p < POINTS; p++) {
        points.index[p] = first + p * (32 / SLICES) + lane / SLICES;
        const int point = min(points.index[p], m - 1);
        if constexpr (EXCLUDING) points.excluded[p] = excluded[point];
#pragma unroll
        for (int k = 0; Points::HELD && k < COLUMNS; k++) points.held[p][k] = points.read(p, k);
        if (COMPACT) sums[p].offset = 0;
        else if (PRUNED && log2_atol[point] > NO_OFFSET) sums[p].offset = floor(log2_atol[point]), sums[p].spare = 1;
    }

    auto add_range = [&](long long from, long long to, long long step) {
        for (; from < to; from += step) {
            auto add_tile = [&](const auto& tile) {
                const int rows = min(to - from, (long long)TILE);
                for (int row = slice; row < rows; row += ROWS * SLICES)
                    add_block(tile, row, SLICES, points, matrix, profile, sums);
            };
            const DirectTile tile{samples, from, to};
            if constexpr (STAGED) add_tile(StagedTile(stages[warp], tile));
            else add_tile(tile);
#pragma unroll
            for (int p = 0; p < POINTS; p++) sums[p].close_tile();
        }
    };

    if constexpr (!PRUNED) add_range(start + (long long)blockIdx.y * TILE, stop, (long long)gridDim.y * TILE);

    // Near side first. Bit k of `waiting` is set while the sibling of the node's k-th ancestor is still to come.
    unsigned waiting = 0;
    for (int node = 1; PRUNED;) {
        Real bounds[POINTS];
#pragma unroll
        for (int p = 0; p < POINTS; p++) bounds[p] = node_bound(nodes, node, points, p);
        if (!skip(bounds, rtol, sums)) {
            if (node < leaves) {
                // The points whose sums could still grow by much vote on where to look first.
                const Real left = node_bound(nodes, 2 * node, points, 0);
                const Real right = node_bound(nodes, 2 * node + 1, points, 0);
                const bool voting = !COMPACT && fmax(left, right) > sums[0].offset;
                const int lead = __popc(__ballot_sync(WHOLE_WARP, voting && right > left))
                               - __popc(__ballot_sync(WHOLE_WARP, voting && left > right));
                node = 2 * node + (lead > 0), waiting = 2 * waiting + 1;
                continue;
            }
            const long long from = (long long)(node - leaves) * leaf;
            add_range(from, min(from + leaf, stop), TILE);
        }
        if (!waiting) break;
        const int up = __ffs(waiting) - 1;
        node = (node >> up) ^ 1, waiting = (waiting >> up) ^ 1;
    }

#pragma unroll
    for (int p = 0; p < POINTS; p++)
        if (points.index[p] < m) sums[p].write(out, blockIdx.y * SLICES + slice, points.index[p], m);
}
