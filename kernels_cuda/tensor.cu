// The all-pairs Gaussian sum with its dot products on tensor cores. Needs compute capability 8.0.
// Each operand is split into two float16 halves, and three of the four products are kept. Both operands
// arrive in the fragment order of mma.m16n8k16; fastkde/backends/gpu/tensor.py packs them.
// Macros: STEPS = ceil(d / 16); BLOCKS of 16 points per warp; GROUPS of 8 samples per tile; THREADS; EXCLUDING.
#include "running_sum.cuh"

constexpr int TILE = 8 * GROUPS;
constexpr int BATCH = GROUPS < 4 ? GROUPS : 4;  // groups between two looks at the offsets
// Tensor cores truncate at every step. In long chains the small products get an accumulator of their own.
constexpr bool APART = STEPS > 2;

struct Tile {
    uint4 halves[GROUPS * STEPS * 32];  // x, y: high halves; z, w: low halves
    float2 weights[TILE / 2];
};

__device__ __forceinline__ void mma(float (&c)[4], uint4 a, unsigned b0, unsigned b1) {
    asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
        : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
        : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b0), "r"(b1));
}

__device__ __forceinline__ void copy_async(void* to, const void* from) {
    const unsigned shared = __cvta_generic_to_shared(to);
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(shared), "l"(from));
}

// Tiles `first` to `last` of the samples, whose weights are padded with -infinity to whole tiles.
extern "C" __global__ void __launch_bounds__(THREADS) sum_tensor(
    const uint4* samples, const float* weights, int first, int last, const uint4* high_points, const uint4* low_points,
    int m, const long long* excluded, double* out
) {
    __shared__ __align__(16) Tile tiles[2];
    const int lane = threadIdx.x % 32, block = (blockIdx.x * (THREADS / 32) + threadIdx.x / 32) * BLOCKS;
    auto point = [&](int b, int half) { return (block + b) * 16 + 8 * half + lane / 4; };
    auto fetch = [&](Tile& to, long long tile) {
        for (int i = threadIdx.x; i < GROUPS * STEPS * 32; i += THREADS)
            copy_async(to.halves + i, samples + tile * GROUPS * STEPS * 32 + i);
        if (threadIdx.x < TILE / 4) copy_async(to.weights + 2 * threadIdx.x, weights + tile * TILE + 4 * threadIdx.x);
        asm volatile("cp.async.commit_group;");
    };

    uint4 high[BLOCKS][STEPS], low[BLOCKS][STEPS];
    long long own[BLOCKS][2];
    RunningSum sums[BLOCKS][2];
#pragma unroll
    for (int b = 0; b < BLOCKS; b++) {
#pragma unroll
        for (int s = 0; s < STEPS; s++) {
            const long long at = ((long long)(block + b) * STEPS + s) * 32 + lane;
            high[b][s] = high_points[at], low[b][s] = low_points[at];
        }
#pragma unroll
        for (int half = 0; EXCLUDING && half < 2; half++) own[b][half] = excluded[min(point(b, half), m - 1)];
    }

    fetch(tiles[0], first + blockIdx.y);
    for (int t = first + blockIdx.y, turn = 0; t < last; t += gridDim.y, turn ^= 1) {
        asm volatile("cp.async.wait_group 0;" ::: "memory");
        __syncthreads();
        if (t + gridDim.y < last) fetch(tiles[turn ^ 1], t + gridDim.y);
        const Tile& tile = tiles[turn];
        for (int batch = 0; batch < GROUPS; batch += BATCH) {
            float exponents[BLOCKS][2][2 * BATCH];
#pragma unroll
            for (int g = 0; g < BATCH; g++) {
                float large[BLOCKS][4] = {}, small[BLOCKS][4] = {};
#pragma unroll
                for (int s = 0; s < STEPS; s++) {
                    const uint4 x = tile.halves[((batch + g) * STEPS + s) * 32 + lane];
#pragma unroll
                    for (int b = 0; b < BLOCKS; b++) {
                        mma(APART ? small[b] : large[b], high[b][s], x.z, x.w);
                        mma(APART ? small[b] : large[b], low[b][s], x.x, x.y);
                        mma(large[b], high[b][s], x.x, x.y);
                    }
                }
                const int column = (batch + g) * 8 + lane % 4 * 2;
                const float2 weight = tile.weights[column / 2];
#pragma unroll
                for (int b = 0; b < BLOCKS; b++)
#pragma unroll
                    for (int i = 0; i < 4; i++) {
                        const float product = APART ? large[b][i] + small[b][i] : large[b][i];
                        const bool left_out = EXCLUDING && (long long)t * TILE + column + i % 2 == own[b][i / 2];
                        const float exponent = (i % 2 ? weight.y : weight.x) - product;
                        exponents[b][i / 2][2 * g + i % 2] = left_out ? -infinity() : exponent;
                    }
            }
#pragma unroll
            for (int i = 0; i < 2 * BLOCKS; i++) {
                sums[i / 2][i % 2].exponentiate(exponents[i / 2][i % 2]);
#pragma unroll
                for (int j = 0; j < 2 * BATCH; j++) sums[i / 2][i % 2].part += exponents[i / 2][i % 2][j];
            }
        }
#pragma unroll
        for (int i = 0; i < 2 * BLOCKS; i++) sums[i / 2][i % 2].close_tile();
    }
#pragma unroll
    for (int i = 0; i < 2 * BLOCKS; i++)
        if (point(i / 2, i % 2) < m) sums[i / 2][i % 2].write(out, blockIdx.y * 4 + lane % 4, point(i / 2, i % 2), m);
}
