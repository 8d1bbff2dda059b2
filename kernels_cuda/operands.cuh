// Where a direct sum's threads read their samples and their points.
//
// Macros, beyond those of terms.cuh:
//   WARP          the threads in one
//   SLICES        1, or WARP if a warp shares its points and divides the samples
//   GPU_TILE      see fastkde/_margins/backends.py
//   HOLDS_POINTS  a thread's points fit in its registers, and a tile in shared memory
//   STORED        the type of the samples' coordinates, which may be narrower than Real
//   PRUNED        there is a tree
#pragma once
#include "terms.cuh"

using Stored = STORED;
constexpr int TILE = GPU_TILE * SLICES;
constexpr bool STAGED = SLICES == 1 && HOLDS_POINTS;

struct Samples {
    const Stored* __restrict__ coordinates;
    const Real* __restrict__ weights;
    const Real* __restrict__ inverse_scales;
    const Real* __restrict__ values;
    int weight_stride;
};

// Samples `start` to `stop`, read from global memory. Later rows repeat the last, with no weight.
struct DirectTile {
    Samples samples;
    long long start;
    long long stop;

    __device__ __forceinline__ long long index(int row) const {
        return min(start + row, stop - 1);
    }
    __device__ __forceinline__ Real at(int row, int k) const {
        return samples.coordinates[index(row) * COLUMNS + k];
    }
    __device__ __forceinline__ Real inverse_scale(int row) const {
        return samples.inverse_scales[index(row)];
    }
    __device__ __forceinline__ Real value(int row, int k) const {
        return samples.values[index(row) * VALUE_COLUMNS + k];
    }
    __device__ __forceinline__ Real weight(int row) const {
        const bool exists = start + row < stop;
        return exists ? samples.weights[index(row) * samples.weight_stride] : no_weight();
    }
};

// One warp's shared memory. An unused array has four entries, which keeps the next one aligned.
struct __align__(16) Stage {
    Real coordinates[STAGED ? TILE * COLUMNS : 4];
    Real weights[STAGED ? TILE : 4];
    Real inverse_scales[STAGED && ADAPTIVE ? TILE : 4];
};

// A tile's samples, copied to shared memory, where a warp reads them with wide broadcasts.
// Their values would not fit there too.
struct StagedTile {
    const Stage& stage;
    const DirectTile& direct;
    long long start;

    __device__ __forceinline__ StagedTile(Stage& to, const DirectTile& from)
        : stage(to), direct(from), start(from.start) {
        __syncwarp();
#pragma unroll
        for (int i = 0; i < TILE * COLUMNS; i += WARP) {
            const int entry = i + threadIdx.x % WARP;
            to.coordinates[entry] = from.at(entry / COLUMNS, entry % COLUMNS);
        }
        for (int row = threadIdx.x % WARP; row < TILE; row += WARP) {
            to.weights[row] = from.weight(row);
            if constexpr (ADAPTIVE) to.inverse_scales[row] = from.inverse_scale(row);
        }
        __syncwarp();
    }
    __device__ __forceinline__ Real at(int row, int k) const {
        return stage.coordinates[row * COLUMNS + k];
    }
    __device__ __forceinline__ Real inverse_scale(int row) const {
        return stage.inverse_scales[row];
    }
    __device__ __forceinline__ Real value(int row, int k) const {
        return direct.value(row, k);
    }
    __device__ __forceinline__ Real weight(int row) const {
        return stage.weights[row];
    }
};

// A thread's points: in registers if they fit, else read as needed. Spare ones repeat the last.
struct Points {
    static constexpr bool HELD = HOLDS_POINTS;
    static constexpr int WIDTH = PRUNED && SUBTRACTS_FIRST ? COLUMNS + D : COLUMNS;
    const Real* __restrict__ coordinates;  // (m, WIDTH) if they are held, and else (WIDTH, m)
    int m;
    int index[POINTS];
    long long leave_out[POINTS];
    Real held[POINTS][HELD ? COLUMNS : 1];

    __device__ __forceinline__ Real read(int p, int k) const {
        const int point = min(index[p], m - 1);
        return coordinates[HELD ? (long long)point * WIDTH + k : (long long)k * m + point];
    }
    __device__ __forceinline__ Real at(int p, int k) const {
        if constexpr (HELD) {
            return held[p][k];
        } else {
            return read(p, k);
        }
    }
    // In the frame of the tree's boxes.
    __device__ __forceinline__ Real whitened(int p, int k) const {
        return SUBTRACTS_FIRST ? read(p, COLUMNS + k) : at(p, k);
    }
};
