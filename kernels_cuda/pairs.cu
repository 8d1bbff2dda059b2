// The direct sum, over a range of samples or a tree of them. Warps work on their own.
// Each thread has POINTS points. With SLICES = WARP, a warp shares its points and divides the
// samples, which keeps the device busy when points are few.
//
// Macros, beyond those of the headers:
//   THREADS                             in a block
//   SKIP_SHARE, LARGEST_BOUND_EXPONENT  see fastkde/_margins/backends.py
#include "far_tiles.cuh"

constexpr int WARPS = THREADS / WARP;
constexpr int POINTS_ABREAST = WARP / SLICES;

// Elsewhere a term costs so much that watching the offsets adds little.
constexpr bool ONE_LOOK_PER_TILE = WEIGHT_FIRST && STAGED && !(IS_DOUBLE || PRUNED || MOMENTS > 0);

// `height + slope * v`, as `Pruning` in fastkde/_backends/pair_loops.py describes.
__device__ __forceinline__ Real node_bound(
    const Real* __restrict__ nodes, int node, const Points& points, int p
) {
    const Real* box = nodes + node * (2ll * D + 2);
    Real v = 0;
#pragma unroll(AXIS_UNROLL)
    for (int k = 0; k < D; k++) {
        const Real x = points.whitened(p, k);
        const Real below = box[k] - x;
        const Real above = x - box[D + k];
        const Real gap = fmax(fmax(below, above), Real(0));
        if constexpr (PRODUCT && COMPACT) {
            v = fmax(v, gap);
        } else if constexpr (PRODUCT && !SQUARED) {
            v += gap;
        } else {
            v = fma(gap, gap, v);
        }
    }
    if constexpr (!(SQUARED || PRODUCT || COMPACT)) v = sqrt(v);
    const Real slope = box[2 * D];
    const Real height = box[2 * D + 1];
    return fma(v, slope, height);
}

// A node against a thread's points, in units of their offsets.
struct Reach {
    Real most[POINTS];     // that it can add
    Real budgets[POINTS];  // the error that they have yet to spend

    __device__ __forceinline__ void set(int p, Real bound, Real rtol, const RunningSum& sum) {
        if constexpr (COMPACT) {
            most[p] = bound;
            budgets[p] = 0;
        } else {
            most[p] = fast_exp2(fmin(bound - sum.offset, Real(LARGEST_BOUND_EXPONENT)));
            budgets[p] = fma(fabs(sum.total), rtol, sum.spare);
        }
    }
};

// Whether the node fits the error budget of every point in the warp. If so, it is charged to them.
__device__ __forceinline__ bool skip(const Reach& reach, RunningSum (&sums)[POINTS]) {
    bool needed = false;
#pragma unroll
    for (int p = 0; p < POINTS; p++) {
        needed |= reach.most[p] > fmax(reach.budgets[p] * Real(SKIP_SHARE), Real(0));
    }
    if (__any_sync(WHOLE_WARP, needed)) return false;
#pragma unroll
    for (int p = 0; p < POINTS; p++) {
        sums[p].spare -= reach.most[p];
    }
    return true;
}

// The threads whose first point's sum could still grow by much vote on where to look first.
__device__ __forceinline__ int nearer_child(
    const Real* __restrict__ nodes, int node, const Points& points, const RunningSum& first_sum
) {
    const Real left = node_bound(nodes, 2 * node, points, 0);
    const Real right = node_bound(nodes, 2 * node + 1, points, 0);
    const bool voting = !COMPACT && fmax(left, right) > first_sum.offset;
    const int for_right = __popc(__ballot_sync(WHOLE_WARP, voting && right > left));
    const int for_left = __popc(__ballot_sync(WHOLE_WARP, voting && left > right));
    return 2 * node + (for_right - for_left > 0 ? 1 : 0);
}

// The arrays are those of `Sources`, `Targets` and `Pruning`, but see `Points` for their layout.
// Without a tree, the blocks along y take the tiles in turn. `RunningSum::write` describes `out`.
extern "C" __global__ void __launch_bounds__(THREADS) sum_pairs(
    const Stored* coordinates,
    const Real* weights,
    int weight_stride,
    const Real* inverse_scales,
    const Real* values,
    const Real* matrix,
    const Real* polynomials,
    long long start,
    long long stop,
    const Real* point_coordinates,
    int m,
    const long long* leave_out,
    const Real* log2_atol,
    const Real* nodes,
    int first_leaf,
    int leaf_size,
    Real rtol,
    double* out
) {
    __shared__ Stage stages[WARPS];
#if FAR_TILES
    __shared__ FarStage far_stages[WARPS];
#endif
    prepare_exp2();
    const int lane = threadIdx.x % WARP;
    const int warp = threadIdx.x / WARP;
    const int slice = lane % SLICES;
    const int first_point = (blockIdx.x * WARPS + warp) * (POINTS_ABREAST * POINTS);
    if (first_point >= m) return;

    const Samples samples{coordinates, weights, inverse_scales, values, weight_stride};
    const Profile profile{polynomials};
    Points points{point_coordinates, m};
    RunningSum sums[POINTS];
#pragma unroll
    for (int p = 0; p < POINTS; p++) {
        points.index[p] = first_point + p * POINTS_ABREAST + lane / SLICES;
        const int point = min(points.index[p], m - 1);
        if constexpr (EXCLUDING) points.leave_out[p] = leave_out[point];
#pragma unroll
        for (int k = 0; Points::HELD && k < COLUMNS; k++) {
            points.held[p][k] = points.read(p, k);
        }
        if (COMPACT) {
            sums[p].offset = 0;
        } else if (PRUNED && log2_atol[point] > NO_OFFSET) {
            // Just below the absolute tolerance, which is then at least one unit.
            sums[p].offset = floor(log2_atol[point]);
            sums[p].spare = 1;
        }
    }

    bool settled = false;

    // Adds the tiles that start at `from`, `from + step`, and so on.
    auto add_range = [&](long long from, long long to, long long step) {
        for (; from < to; from += step) {
            auto add_tile = [&](const auto& tile) {
                const int rows = min(to - from, (long long)TILE);
                auto add_rows = [&](auto watching) {
                    constexpr bool WATCHES = decltype(watching)::EACH_TERM;
                    for (int row = slice; row < (WATCHES ? rows : TILE); row += ROWS * SLICES) {
                        add_block<WATCHES>(tile, row, SLICES, points, matrix, profile, sums);
                    }
                };
                if constexpr (ONE_LOOK_PER_TILE) {
                    if (rows < TILE) settled = false;
                    add_with_one_look(sums, settled, add_rows);
                } else {
                    add_rows(Watching<true>());
                }
            };
            const DirectTile tile{samples, from, to};
            if constexpr (STAGED) {
                add_tile(StagedTile(stages[warp], tile));
            } else {
                add_tile(tile);
            }
#pragma unroll
            for (int p = 0; p < POINTS; p++) {
                sums[p].close_tile();
            }
        }
    };

    auto add_leaf = [&](int node, const Reach& reach) {
        const long long from = (long long)(node - first_leaf) * leaf_size;
        const long long to = min(from + leaf_size, stop);
#if FAR_TILES
        FarLeaf leaf;
        const bool is_added =
            leaf.look_at(nodes + node * (2ll * D + 2), points, reach.most, reach.budgets) &&
            leaf.add(samples, from, to, far_stages[warp], points, reach.most, reach.budgets, sums);
        if (is_added) return;
#endif
        add_range(from, to, TILE);
    };

    if constexpr (PRUNED) {
        // Bit k of `waiting` is set while the sibling of the node's k-th ancestor is still to come.
        unsigned waiting = 0;
        int node = 1;
        while (true) {
            Reach reach;
#pragma unroll
            for (int p = 0; p < POINTS; p++) {
                reach.set(p, node_bound(nodes, node, points, p), rtol, sums[p]);
            }
            if (!skip(reach, sums)) {
                if (node < first_leaf) {
                    node = nearer_child(nodes, node, points, sums[0]);
                    waiting = 2 * waiting + 1;
                    continue;
                }
                add_leaf(node, reach);
            }
            if (!waiting) break;
            const int levels_up = __ffs(waiting) - 1;
            node = (node >> levels_up) ^ 1;
            waiting = (waiting >> levels_up) ^ 1;
        }
    } else {
        add_range(start + (long long)blockIdx.y * TILE, stop, (long long)gridDim.y * TILE);
    }

#pragma unroll
    for (int p = 0; p < POINTS; p++) {
        if (points.index[p] < m) {
            sums[p].write(out, blockIdx.y * SLICES + slice, points.index[p], m);
        }
    }
}
