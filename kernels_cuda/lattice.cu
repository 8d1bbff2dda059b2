// The lattice's loops. `LatticeLoops` in fastkde/_backends/lattice_loops.py describes them.
// STENCIL neighbouring threads share a sample or a point, so that each line of its stencil is one
// access.
//
// Macros, from fastkde/_backends/gpu/lattice_programs.py:
//   D, STENCIL
//   IS_WIDE  whether to keep what positions and additions lose to rounding
//   THREADS  in a block
//   SPLINES  the table of `spline_polynomials`

constexpr unsigned WHOLE_WARP = ~0u;
__device__ const double splines[STENCIL][STENCIL] = {SPLINES};

// Where the parts of `frame` start
constexpr int ORIGIN = 0;
constexpr int MATRIX = ORIGIN + D;
constexpr int SHIFT = MATRIX + D * D;
constexpr int SHAPE = SHIFT + D;  // of the lattice

// Exactly, by Knuth's error-free addition.
__device__ __forceinline__ double lost_in_sum(double a, double b) {
    const double total = a + b;
    const double b_as_added = total - a;
    const double a_as_added = total - b_as_added;
    return (a - a_as_added) + (b - b_as_added);
}

// Unlike a * b, it is never fused with a later addition.
__device__ __forceinline__ double rounded_product(double a, double b) {
    return fma(a, b, 0.0);
}

// A row's position less its cell, with what each step rounds away added back at the end.
__device__ __forceinline__ double exact_fraction(
    const double* row, int row_length, const double* frame, int axis, long long cell
) {
    double total = frame[SHIFT + axis] - cell;  // of whole numbers
    double lost = 0;
#pragma unroll
    for (int k = 0; k < D; k++) {
        const double residual = row_length > D ? row[D + k] : 0;
        const double matrix_entry = frame[MATRIX + axis * D + k];
        const double offset = row[k] - frame[ORIGIN + k];
        const double product = rounded_product(offset, matrix_entry);
        lost += (lost_in_sum(row[k], -frame[ORIGIN + k]) + residual) * matrix_entry;
        lost += fma(offset, matrix_entry, -product);
        lost += lost_in_sum(total, product);
        total += product;
    }
    return total + lost;
}

// One thread's share of a stencil: one node of each line.
struct Stencil {
    long long index;            // of the sample or point; `count` or more for a spare thread
    long long node = 0;         // this thread's, in the first line
    long long coarse_cell = 0;
    bool inside;
    double weights[3] = {1, 1, 1};  // this thread's node's, from the last axis to the first

    __device__ __forceinline__ Stencil(
        const double* coordinates, long long count, int row_length, const double* frame
    ) {
        const int own = threadIdx.x % STENCIL;
        index = ((long long)blockIdx.x * blockDim.x + threadIdx.x) / STENCIL;
        inside = index < count;
        const double* row = coordinates + min(index, count - 1) * row_length;
#pragma unroll
        for (int axis = 0; axis < D; axis++) {
            double position = frame[SHIFT + axis];
#pragma unroll
            for (int k = 0; k < D; k++) {
                position = fma(row[k] - frame[ORIGIN + k], frame[MATRIX + axis * D + k], position);
            }
            const long long length = frame[SHAPE + axis];
            if (!(position >= 0 && position < length - (STENCIL - 1))) {  // NaN too
                inside = false;
                position = 0;
            }
            const long long cell = position;
            node = node * length + cell;
            coarse_cell = coarse_cell * ((length - STENCIL + 2) / 2) + cell / 2;

            double fraction = position - cell;
            if constexpr (IS_WIDE) fraction = exact_fraction(row, row_length, frame, axis, cell);
            double& weight = weights[D - 1 - axis];
            weight = splines[STENCIL - 1][own];
#pragma unroll
            for (int k = STENCIL - 2; k >= 0; k--) {
                weight = fma(weight, fraction, splines[k][own]);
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

// Each row of blocks takes one layer. `weights` and `outside` may be null, and so may `lost`
// unless the stencil is wide.
extern "C" __global__ void spread(
    const double* samples,
    long long count,
    int row_length,
    const double* weights,
    const double* frame,
    long long nodes,
    double* lattice,
    double* lost,
    double* outside
) {
    const Stencil stencil(samples, count, row_length, frame);
    const long long layer = blockIdx.y;
    double mass = 0;
    if (stencil.index < count) mass = weights ? weights[layer * count + stencil.index] : 1;
    stencil.each(frame, [&](long long node, double weight) {
        const long long at = layer * nodes + node;
        if constexpr (IS_WIDE) {
            const double term = rounded_product(mass, weight);
            const double before = atomicAdd(lattice + at, term);
            atomicAdd(lost + at, lost_in_sum(before, term));
        } else {
            atomicAdd(lattice + at, mass * weight);
        }
    });
    const bool is_missed = !stencil.inside && mass != 0 && layer == 0;
    if (outside && is_missed && threadIdx.x % STENCIL == 0) atomicAdd(outside, mass);
}

// `own_atols` is null if all points have `atol`, and `failures` if none is tested. That counts the
// entries of `failed`, and must start at 0. Each row of blocks takes one layer.
extern "C" __global__ void gather(
    const double* points,
    long long count,
    int row_length,
    const double* frame,
    long long nodes,
    const double* lattice,
    const double* bounds,
    int adds,
    double rtol,
    double atol,
    double* own_atols,
    double least,
    double* values,
    long long* failures,
    long long* failed
) {
    const Stencil stencil(points, count, row_length, frame);
    const long long layer = blockIdx.y;
    double value = 0;
    stencil.each(frame, [&](long long node, double weight) {
        value = fma(lattice[layer * nodes + node], weight, value);
    });
#pragma unroll
    for (int step = STENCIL / 2; step > 0; step /= 2) {
        value += __shfl_down_sync(WHOLE_WARP, value, step, STENCIL);
    }
    const long long point = stencil.index;
    if (point >= count || threadIdx.x % STENCIL != 0) return;

    double& result = values[point * gridDim.y + layer];
    if (adds) value += result;
    result = layer == 0 && value < least ? least : value;
    if (layer > 0) return;

    const double tolerance = own_atols ? own_atols[point] : atol;
    const double spare = tolerance - bounds[stencil.inside ? 1 + stencil.coarse_cell : 0];
    if (own_atols) own_atols[point] = spare;
    const bool is_certified = rtol * fabs(value) + spare >= 0;
    if (failures && !is_certified) failed[atomicAdd((unsigned long long*)failures, 1ull)] = point;
}

// The largest entry on any face of an array, which has none below 0. The whole block must call
// it, and its first thread gets the answer.
__device__ __forceinline__ double largest_on_faces(
    const double* array, const long long* lengths, long long size
) {
    double largest = 0;
    long long inner = size;
#pragma unroll
    for (int axis = 0; axis < D; axis++) {
        const long long length = lengths[axis];
        const long long lines = size / length;
        inner /= length;
#pragma unroll 4
        for (long long line = threadIdx.x; line < lines; line += THREADS) {
            const double* start = array + line / inner * length * inner + line % inner;
            largest = fmax(largest, fmax(start[0], start[(length - 1) * inner]));
        }
    }
    __shared__ double of_thread[THREADS];
    of_thread[threadIdx.x] = largest;
    __syncthreads();
    if (threadIdx.x == 0) {
        for (int other = 1; other < THREADS; other++) largest = fmax(largest, of_thread[other]);
    }
    return largest;
}

// The first block finds the bound outside the lattice, and the others those in its coarse cells.
// The lengths of axes beyond D are 1.
extern "C" __global__ void bound(
    const double* coarse,
    long long first_length,
    long long second_length,
    long long third_length,
    double scale,
    double inside,
    double outside,
    const double* weight,
    const double* per_weight,
    double* bounds
) {
    const long long lengths[3] = {first_length, second_length, third_length};
    const long long size = first_length * second_length * third_length;
    if (blockIdx.x == 0) {
        const double largest = largest_on_faces(coarse, lengths, size);
        if (threadIdx.x == 0) bounds[0] = largest + outside + *weight * per_weight[0];
        return;
    }
    const long long cell = (long long)(blockIdx.x - 1) * THREADS + threadIdx.x;
    if (cell >= size) return;
    const double* along_axis = per_weight + 1;
    long long inner = size;
    double over_axes = 0;
#pragma unroll
    for (int axis = 0; axis < D; axis++) {
        inner /= lengths[axis];
        over_axes += along_axis[cell / inner % lengths[axis]];
        along_axis += lengths[axis];
    }
    bounds[1 + cell] = scale * coarse[cell] + inside + *weight * over_axes;
}

// From (outer, length, inner) to (outer, outputs, inner), which has `size` entries.
// Output k is centred on node `first + k * step`. Each row of blocks takes one such layer.
// If `table_width` is not 0, `taps` is a `tap_table`, which gives each layer's radius too.
extern "C" __global__ void filter(
    const double* source,
    long long length,
    long long inner,
    const double* taps,
    int table_width,
    int radius,
    int first,
    int step,
    long long outputs,
    long long size,
    double* target
) {
    const long long entry = (long long)blockIdx.x * blockDim.x + threadIdx.x;
    if (entry >= size) return;
    const long long layer = blockIdx.y;
    if (table_width) {
        radius = (int)taps[layer * table_width];
        taps += layer * table_width + 1;
        source += layer * (size / outputs) * length;
    }
    const long long under_first_tap = first + entry / inner % outputs * step - radius;  // a node
    const long long outer = entry / inner / outputs;
    source += outer * length * inner + entry % inner;
    const int start = max(-under_first_tap, 0LL);
    const int stop = min(length - under_first_tap, 2LL * radius + 1);
    double total = 0;
#pragma unroll 4
    for (int tap = start; tap < stop; tap++) {
        total = fma(taps[tap], source[(under_first_tap + tap) * inner], total);
    }
    target[layer * size + entry] = total;
}
