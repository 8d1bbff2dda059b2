// The all-pairs Gaussian sum with its dot products on tensor cores. Needs compute capability 8.0.
// Each coordinate is a float16 value plus a float16 residual, and the product of two residuals is
// dropped. Both operands arrive in the order of the fragments of mma.m16n8k16, as packed by
// fastkde/_backends/gpu/tensor.py.
//
// Macros, beyond those of running_sum.cuh:
//   THREADS, WARP                  in a block, and in a warp
//   STEPS                          of 16 axes
//   FRAGMENTS                      of FRAGMENT_POINTS points, in a warp
//   GROUPS                         of GROUP_SAMPLES samples, in a tile
//   THREADS_PER_POINT              each has two samples of a group, and a sum of its own
//   EXCLUDING                      each point leaves out one sample
//   GROUPS_PER_BATCH               see fastkde/_tuning/backends.py
//   MOST_STEPS_FOR_ONE_LOOK        likewise
//   MOST_STEPS_IN_ONE_ACCUMULATOR  see fastkde/_margins/backends.py
#include "running_sum.cuh"

constexpr int TILE = GROUP_SAMPLES * GROUPS;
constexpr int BATCH = GROUPS < GROUPS_PER_BATCH ? GROUPS : GROUPS_PER_BATCH;
constexpr bool RESIDUALS_APART = STEPS > MOST_STEPS_IN_ONE_ACCUMULATOR;
constexpr int WEIGHTS_PER_COPY = 4;  // in 16 bytes

struct Tile {
    uint4 coordinates[GROUPS * STEPS * WARP];  // x, y: values; z, w: residuals
    float2 weights[TILE / 2];
};

// c += a b. Entry i of c is for the thread's point i / 2 and its sample i % 2.
__device__ __forceinline__ void mma(float (&c)[4], uint4 a, unsigned b0, unsigned b1) {
    asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 "
        "{%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
        : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
        : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b0), "r"(b1));
}

// Starts to copy 16 bytes to shared memory.
__device__ __forceinline__ void copy_async(void* to, const void* from) {
    const unsigned shared = __cvta_generic_to_shared(to);
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(shared), "l"(from));
}

// The samples' weights are padded with -infinity to whole tiles, which the blocks along y take in
// turn. `RunningSum::write` describes `out`.
extern "C" __global__ void __launch_bounds__(THREADS) sum_tensor(
    const uint4* samples,
    const float* weights,
    int start_tile,
    int stop_tile,
    const uint4* point_values,
    const uint4* point_residuals,
    int m,
    const long long* leave_out,
    double* out
) {
    __shared__ __align__(16) Tile tiles[2];  // one is fetched while the other is summed
    const int lane = threadIdx.x % WARP;
    const int first_fragment = (blockIdx.x * (THREADS / WARP) + threadIdx.x / WARP) * FRAGMENTS;

    // A thread has one point in each half of each fragment.
    auto point = [&](int f, int half) {
        const int first = (first_fragment + f) * FRAGMENT_POINTS + FRAGMENT_POINTS / 2 * half;
        return first + lane / THREADS_PER_POINT;
    };
    auto fetch = [&](Tile& to, long long tile) {
        for (int i = threadIdx.x; i < GROUPS * STEPS * WARP; i += THREADS) {
            copy_async(to.coordinates + i, samples + tile * GROUPS * STEPS * WARP + i);
        }
        if (threadIdx.x < TILE / WEIGHTS_PER_COPY) {
            copy_async(
                to.weights + WEIGHTS_PER_COPY / 2 * threadIdx.x,
                weights + tile * TILE + WEIGHTS_PER_COPY * threadIdx.x
            );
        }
        asm volatile("cp.async.commit_group;");
    };

    uint4 values[FRAGMENTS][STEPS];
    uint4 residuals[FRAGMENTS][STEPS];
    long long left_out[FRAGMENTS][2];
    RunningSum sums[2 * FRAGMENTS];
#pragma unroll
    for (int f = 0; f < FRAGMENTS; f++) {
#pragma unroll
        for (int s = 0; s < STEPS; s++) {
            const long long at = ((long long)(first_fragment + f) * STEPS + s) * WARP + lane;
            values[f][s] = point_values[at];
            residuals[f][s] = point_residuals[at];
        }
#pragma unroll
        for (int half = 0; EXCLUDING && half < 2; half++) {
            left_out[f][half] = leave_out[min(point(f, half), m - 1)];
        }
    }

    auto add_tile = [&](const Tile& tile, int t, auto watching) {
        for (int batch = 0; batch < GROUPS; batch += BATCH) {
            float terms[FRAGMENTS][2][2 * BATCH];  // at first as exponents
#pragma unroll
            for (int g = 0; g < BATCH; g++) {
                float large[FRAGMENTS][4] = {};
                float small[FRAGMENTS][4] = {};
#pragma unroll
                for (int s = 0; s < STEPS; s++) {
                    const uint4 x = tile.coordinates[((batch + g) * STEPS + s) * WARP + lane];
#pragma unroll
                    for (int f = 0; f < FRAGMENTS; f++) {
                        mma(RESIDUALS_APART ? small[f] : large[f], values[f][s], x.z, x.w);
                        mma(RESIDUALS_APART ? small[f] : large[f], residuals[f][s], x.x, x.y);
                        mma(large[f], values[f][s], x.x, x.y);
                    }
                }

                const int column = (batch + g) * GROUP_SAMPLES + lane % THREADS_PER_POINT * 2;
                const float2 weight = tile.weights[column / 2];
#pragma unroll
                for (int f = 0; f < FRAGMENTS; f++) {
#pragma unroll
                    for (int i = 0; i < 4; i++) {
                        const float dot = RESIDUALS_APART ? large[f][i] + small[f][i] : large[f][i];
                        const long long sample = (long long)t * TILE + column + i % 2;
                        const bool is_left_out = EXCLUDING && sample == left_out[f][i / 2];
                        const float exponent = (i % 2 ? weight.y : weight.x) - dot;
                        terms[f][i / 2][2 * g + i % 2] = is_left_out ? -infinity() : exponent;
                    }
                }
            }
#pragma unroll
            for (int i = 0; i < 2 * FRAGMENTS; i++) {
                RunningSum& sum = sums[i];
                sum.exponentiate<decltype(watching)::EACH_TERM>(terms[i / 2][i % 2]);
#pragma unroll
                for (int j = 0; j < 2 * BATCH; j++) {
                    sum.part += terms[i / 2][i % 2][j];
                }
            }
        }
    };

    fetch(tiles[0], start_tile + blockIdx.y);
    int turn = 0;
    bool settled = false;
    for (int t = start_tile + blockIdx.y; t < stop_tile; t += gridDim.y) {
        asm volatile("cp.async.wait_group 0;" ::: "memory");
        __syncthreads();
        if (t + gridDim.y < stop_tile) fetch(tiles[turn ^ 1], t + gridDim.y);
        auto add = [&](auto watching) { add_tile(tiles[turn], t, watching); };
        if constexpr (STEPS <= MOST_STEPS_FOR_ONE_LOOK) {
            add_with_one_look(sums, settled, add);
        } else {
            add(Watching<true>());
        }
#pragma unroll
        for (int i = 0; i < 2 * FRAGMENTS; i++) {
            sums[i].close_tile();
        }
        turn ^= 1;
    }

#pragma unroll
    for (int i = 0; i < 2 * FRAGMENTS; i++) {
        if (point(i / 2, i % 2) < m) {
            const long long partial = blockIdx.y * THREADS_PER_POINT + lane % THREADS_PER_POINT;
            sums[i].write(out, partial, point(i / 2, i % 2), m);
        }
    }
}
