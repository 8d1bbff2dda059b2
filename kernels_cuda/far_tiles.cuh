// Sums a far leaf of a Gaussian in float32. fastkde/_backends/cpu/far_tiles.py has the formula,
// and docs/accuracy.md the bound. A warp converts each tile as it copies it to shared memory.
//
// Macros, beyond those of operands.cuh:
//   FAR_TILES       whether this is used
//   FAR_ROWS        samples that a thread takes at a time
//   FAR_OPTIMISM    see fastkde/_tuning/backends.py
//   FAR_ERROR_RATE  see fastkde/_backends/rounding.py
//   FAR_SHARE, FAR_FIXED_ERROR, FAR_WEIGHT_RANGE, LARGEST_FAR_EXPONENT
//                   see fastkde/_margins/backends.py
#pragma once
#include "operands.cuh"

#if FAR_TILES
// One warp's shared memory: a row for each sample, with z and then w - h - |z|^2.
struct __align__(16) FarStage {
    float rows[TILE][D + 1];
};

// How a thread's points see one leaf.
struct FarLeaf {
    Real centre[D];
    Real height;
    Real exponents[POINTS];  // h - |y|^2 + s
    Real errors[POINTS];     // relative, of its sum in float32
    float shifts[POINTS];    // s
    float twice_y[POINTS][D];

    // Whether the leaf is worth trying for every point in the warp, all of which must call this.
    __device__ __forceinline__ bool look_at(
        const Real* __restrict__ box,
        const Points& points,
        const Real (&most)[POINTS],
        const Real (&budgets)[POINTS]
    ) {
        height = box[2 * D + 1];
        Real sizes[POINTS] = {};  // bounds on |z|^2 + |z . 2y|, and on every partial sum of that
        Real greatest[POINTS] = {};  // of z . 2y - |z|^2
#pragma unroll
        for (int p = 0; p < POINTS; p++) {
            exponents[p] = height;
        }
#pragma unroll
        for (int k = 0; k < D; k++) {
            centre[k] = (box[k] + box[D + k]) / 2;
            const Real half_width = fmax(box[D + k] - centre[k], centre[k] - box[k]);
#pragma unroll
            for (int p = 0; p < POINTS; p++) {
                const Real y = points.at(p, k) - centre[k];
                exponents[p] = fma(-y, y, exponents[p]);
                sizes[p] = fma(fma(fabs(y), Real(2), half_width), half_width, sizes[p]);
                const Real nearest = fmin(fabs(y), half_width);
                greatest[p] = fma(fma(fabs(y), Real(2), -nearest), nearest, greatest[p]);
                twice_y[p][k] = 2 * float(y);
            }
        }

        bool is_far = true;
#pragma unroll
        for (int p = 0; p < POINTS; p++) {
            shifts[p] = floor(float(greatest[p]));
            exponents[p] += shifts[p];
            errors[p] = (sizes[p] + FAR_WEIGHT_RANGE) * FAR_ERROR_RATE + FAR_FIXED_ERROR;
            is_far &= sizes[p] < LARGEST_FAR_EXPONENT && most[p] < LARGEST_PART;
            is_far &= most[p] * errors[p] < budgets[p] * FAR_OPTIMISM;
        }
        return __all_sync(WHOLE_WARP, is_far);
    }

    // Adds samples `start` to `stop`, and charges their error, if that fits every point's budget.
    __device__ __forceinline__ bool add(
        const Samples& samples,
        long long start,
        long long stop,
        FarStage& stage,
        const Points& points,
        const Real (&most)[POINTS],
        const Real (&budgets)[POINTS],
        RunningSum (&sums)[POINTS]
    ) const {
        Real parts[POINTS] = {};
        for (long long from = start; from < stop; from += TILE) {
            copy(DirectTile{samples, from, stop}, stage);
            const int rows = min(stop - from, (long long)TILE);
            float tile_sums[POINTS] = {};
            for (int first = 0; first < rows; first += FAR_ROWS) {
                add_rows(stage, from, first, points, tile_sums);
            }
#pragma unroll
            for (int p = 0; p < POINTS; p++) {
                parts[p] += tile_sums[p];
            }
        }

        const Real light_share = Real(stop - start) / (1ll << int(FAR_WEIGHT_RANGE));
        Real charges[POINTS];
        bool fits = true;
#pragma unroll
        for (int p = 0; p < POINTS; p++) {
            parts[p] *= fast_exp2(exponents[p] - sums[p].offset);
            charges[p] = errors[p] * fma(most[p], light_share, parts[p]);
            fits &= charges[p] <= budgets[p] * FAR_SHARE;
        }
        if (!__all_sync(WHOLE_WARP, fits)) return false;
#pragma unroll
        for (int p = 0; p < POINTS; p++) {
            sums[p].part = parts[p];
            sums[p].spare -= charges[p];
            sums[p].close_tile();
        }
        return true;
    }

    __device__ __forceinline__ void copy(const DirectTile& tile, FarStage& stage) const {
        __syncwarp();
        for (int row = threadIdx.x % WARP; row < TILE; row += WARP) {
            Real constant = tile.weight(row) - height;
#pragma unroll
            for (int k = 0; k < D; k++) {
                const Real z = tile.at(row, k) - centre[k];
                constant = fma(-z, z, constant);
                stage.rows[row][k] = z;
            }
            stage.rows[row][D] = constant;
        }
        __syncwarp();
    }

    __device__ __forceinline__ void add_rows(
        const FarStage& stage, long long from, int first, const Points& points, float (&to)[POINTS]
    ) const {
#pragma unroll
        for (int r = 0; r < FAR_ROWS; r++) {
#pragma unroll
            for (int p = 0; p < POINTS; p++) {
                float exponent = stage.rows[first + r][D];
#pragma unroll
                for (int k = 0; k < D; k++) {
                    exponent = fma(stage.rows[first + r][k], twice_y[p][k], exponent);
                }
                const bool is_left_out = EXCLUDING && from + first + r == points.leave_out[p];
                to[p] += is_left_out ? 0.0f : fast_exp2(exponent - shifts[p]);
            }
        }
    }
};
#endif
