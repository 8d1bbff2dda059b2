// The lattice's three loops. fastkde/backends/protocol.py describes their arguments.
// STENCIL neighbouring threads share a row, so that each line of its stencil is one 64-byte access.
// Macros: D; STENCIL; SPLINES, the table of `spline_polynomials`.

constexpr unsigned WHOLE_WARP = ~0u;
__device__ const double splines[STENCIL][STENCIL] = {SPLINES};

struct Stencil {
    long long row, node = 0, coarse = 0;  // `node` is this thread's, in the stencil's first line
    bool inside;
    double weights[3] = {1, 1, 1};  // this thread's node's, from the last axis to the first

    // `frame` holds the origin, the matrix, the shift and the lattice's shape, as rows of D.
    __device__ __forceinline__ Stencil(const double* rows, long long count, const double* frame) {
        const int own = threadIdx.x % STENCIL;
        row = ((long long)blockIdx.x * blockDim.x + threadIdx.x) / STENCIL, inside = row < count;
#pragma unroll
        for (int axis = 0; axis < D; axis++) {
            double position = frame[(D + 1) * D + axis];
#pragma unroll
            for (int k = 0; k < D; k++)
                position = fma(rows[min(row, count - 1) * D + k] - frame[k], frame[(1 + axis) * D + k], position);
            const long long length = frame[(D + 2) * D + axis];
            if (!(position >= 0 && position < length - (STENCIL - 1))) inside = false, position = 0;
            const long long cell = position;
            node = node * length + cell, coarse = coarse * ((length - STENCIL + 2) / 2) + cell / 2;
            double& weight = weights[D - 1 - axis] = splines[STENCIL - 1][own];
#pragma unroll
            for (int k = STENCIL - 2; k >= 0; k--) weight = fma(weight, position - cell, splines[k][own]);
        }
        node += own;
    }

    // Calls visit(node, weight) for this thread's node in each line. The whole warp must call it.
    template <class Visit> __device__ __forceinline__ void each(const double* frame, Visit visit) const {
        const long long line = frame[(D + 3) * D - 1], plane = line * (long long)frame[(D + 2) * D + D / 2];
        for (int a = 0; a < (D > 2 ? STENCIL : 1); a++) {
            const double outer = D > 2 ? weights[0] * __shfl_sync(WHOLE_WARP, weights[2], a, STENCIL) : weights[0];
#pragma unroll
            for (int b = 0; b < (D > 1 ? STENCIL : 1); b++) {
                const double weight = D > 1 ? outer * __shfl_sync(WHOLE_WARP, weights[1], b, STENCIL) : outer;
                if (inside) visit(node + a * plane + b * line, weight);
            }
        }
    }
};

extern "C" __global__ void spread(
    const double* rows, long long count, const double* weights, int weight_stride, const double* frame, double* lattice,
    double* outside
) {
    const Stencil stencil(rows, count, frame);
    const double mass = stencil.row < count ? weights[stencil.row * weight_stride] : 0;
    stencil.each(frame, [&](long long node, double weight) { atomicAdd(lattice + node, mass * weight); });
    if (!stencil.inside && mass && threadIdx.x % STENCIL == 0) atomicAdd(outside, mass);
}

extern "C" __global__ void gather(
    const double* rows, long long count, const double* frame, const double* lattice, const double* bounds, double rtol,
    double* atol, int atol_stride, double* values, bool* certified
) {
    const Stencil stencil(rows, count, frame);
    double value = 0;
    stencil.each(frame, [&](long long node, double weight) { value = fma(lattice[node], weight, value); });
#pragma unroll
    for (int step = STENCIL / 2; step; step /= 2) value += __shfl_down_sync(WHOLE_WARP, value, step, STENCIL);
    if (stencil.row >= count || threadIdx.x % STENCIL) return;
    value = values[stencil.row] += value;
    const double spare = atol[stencil.row * atol_stride] - bounds[stencil.inside ? 1 + stencil.coarse : 0];
    certified[stencil.row] = rtol * fabs(value) + spare >= 0;
    if (atol_stride) atol[stencil.row] = spare;
}

// Along the middle axis of (outer, length, inner). Output k is centred on node `first + k * step`.
extern "C" __global__ void filter(
    const double* source, int length, long long inner, const double* taps, int half, int first, int step, int outputs,
    long long size, double* target
) {
    const long long entry = (long long)blockIdx.x * blockDim.x + threadIdx.x;
    if (entry >= size) return;
    const int node = first + entry / inner % outputs * step;
    source += entry / inner / outputs * length * inner + entry % inner;
    double total = 0;
#pragma unroll 4
    for (int k = max(node - half, 0); k < min(node + half + 1, length); k++)
        total = fma(taps[k - node + half], source[k * inner], total);
    target[entry] = total;
}
