// The lattice's three loops. `Backend` in fastkde/_backends/protocol.py describes them.
// STENCIL neighbouring threads share a sample or a point, so that each line of its stencil is one
// 64-byte access.
//
// Macros, from fastkde/_backends/gpu/programs.py:
//   D, STENCIL
//   SPLINES  the table of `spline_polynomials`

constexpr unsigned WHOLE_WARP = ~0u;
__device__ const double splines[STENCIL][STENCIL] = {SPLINES};

// Where the parts of `frame` start
constexpr int ORIGIN = 0;
constexpr int MATRIX = ORIGIN + D;
constexpr int SHIFT = MATRIX + D * D;
constexpr int SHAPE = SHIFT + D;  // of the lattice

// One thread's share of a stencil: one node of each line.
struct Stencil {
    long long index;            // of the sample or point; `count` or more for a spare thread
    long long node = 0;         // this thread's, in the first line
    long long coarse_cell = 0;
    bool inside;
    double weights[3] = {1, 1, 1};  // this thread's node's, from the last axis to the first

    __device__ __forceinline__ Stencil(
        const double* coordinates, long long count, const double* frame
    ) {
        const int own = threadIdx.x % STENCIL;
        index = ((long long)blockIdx.x * blockDim.x + threadIdx.x) / STENCIL;
        inside = index < count;
#pragma unroll
        for (int axis = 0; axis < D; axis++) {
            double position = frame[SHIFT + axis];
#pragma unroll
            for (int k = 0; k < D; k++) {
                const double x = coordinates[min(index, count - 1) * D + k];
                position = fma(x - frame[ORIGIN + k], frame[MATRIX + axis * D + k], position);
            }
            const long long length = frame[SHAPE + axis];
            if (!(position >= 0 && position < length - (STENCIL - 1))) {  // NaN too
                inside = false;
                position = 0;
            }
            const long long cell = position;
            node = node * length + cell;
            coarse_cell = coarse_cell * ((length - STENCIL + 2) / 2) + cell / 2;

            double& weight = weights[D - 1 - axis];
            weight = splines[STENCIL - 1][own];
#pragma unroll
            for (int k = STENCIL - 2; k >= 0; k--) {
                weight = fma(weight, position - cell, splines[k][own]);
            }
        }
        node += own;
    }

    // Calls visit(node, weight) for this thread's node in each line. The whole warp must call it.
    template <class Visit>
    __device__ __forceinline__ void each(const double* frame, Visit visit) const {
        const long long line = frame[SHAPE + D - 1];
        const long long plane = line * (long long)frame[SHAPE + D / 2];  // used if D is 3
        for (int a = 0; a < (D > 2 ? STENCIL : 1); a++) {
            double outer = weights[0];
            if constexpr (D > 2) outer *= __shfl_sync(WHOLE_WARP, weights[2], a, STENCIL);
#pragma unroll
            for (int b = 0; b < (D > 1 ? STENCIL : 1); b++) {
                double weight = outer;
                if constexpr (D > 1) weight *= __shfl_sync(WHOLE_WARP, weights[1], b, STENCIL);
                if (inside) visit(node + a * plane + b * line, weight);
            }
        }
    }
};

extern "C" __global__ void spread(
    const double* samples,
    long long count,
    const double* weights,
    int weight_stride,
    const double* frame,
    double* lattice,
    double* outside
) {
    const Stencil stencil(samples, count, frame);
    const double mass = stencil.index < count ? weights[stencil.index * weight_stride] : 0;
    stencil.each(frame, [&](long long node, double weight) {
        atomicAdd(lattice + node, mass * weight);
    });
    if (!stencil.inside && mass != 0 && threadIdx.x % STENCIL == 0) atomicAdd(outside, mass);
}

extern "C" __global__ void gather(
    const double* points,
    long long count,
    const double* frame,
    const double* lattice,
    const double* bounds,
    double rtol,
    double* atol,
    int atol_stride,
    double* values,
    bool* certified
) {
    const Stencil stencil(points, count, frame);
    double value = 0;
    stencil.each(frame, [&](long long node, double weight) {
        value = fma(lattice[node], weight, value);
    });
#pragma unroll
    for (int step = STENCIL / 2; step > 0; step /= 2) {
        value += __shfl_down_sync(WHOLE_WARP, value, step, STENCIL);
    }
    const long long point = stencil.index;
    if (point >= count || threadIdx.x % STENCIL != 0) return;

    values[point] += value;
    const double sum = values[point];
    const double tolerance = atol[point * atol_stride];
    const double spare = tolerance - bounds[stencil.inside ? 1 + stencil.coarse_cell : 0];
    certified[point] = rtol * fabs(sum) + spare >= 0;
    if (atol_stride) atol[point] = spare;
}

// From (outer, length, inner) to (outer, outputs, inner), which has `size` entries.
// Output k is centred on node `first + k * step`.
extern "C" __global__ void filter(
    const double* source,
    int length,
    long long inner,
    const double* taps,
    int radius,
    int first,
    int step,
    int outputs,
    long long size,
    double* target
) {
    const long long entry = (long long)blockIdx.x * blockDim.x + threadIdx.x;
    if (entry >= size) return;
    const int centre = first + entry / inner % outputs * step;
    const long long outer = entry / inner / outputs;
    source += outer * length * inner + entry % inner;
    double total = 0;
#pragma unroll 4
    for (int node = max(centre - radius, 0); node < min(centre + radius + 1, length); node++) {
        total = fma(taps[node - centre + radius], source[node * inner], total);
    }
    target[entry] = total;
}
