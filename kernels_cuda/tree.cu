// Whitening, spatial ordering and the tree's nodes. `TreeLoops` in fastkde/_backends/tree_loops.py
// describes them. A block must be a whole number of warps.
//
// Macros, from fastkde/_backends/gpu/tree_programs.py:
//   REAL            of the whitened coordinates and the nodes that are written
//   KEYS_PER_BLOCK  in `make_keys`
//   SHARED_KEYS     a power of two: the rows that a block of `finish_order` takes
//   EMPTY_NODE_SCALE, WEIGHTLESS_LOG_PEAK

using Real = REAL;

constexpr int WARP = 32;
constexpr unsigned WHOLE_WARP = ~0u;
constexpr double LOG_OF_TWO = 0.6931471805599453;
constexpr long long LAST_KEY = 0x7fffffffffffffff;

__device__ __forceinline__ long long thread_number() {
    return (long long)blockIdx.x * blockDim.x + threadIdx.x;
}

// NaN becomes -limit.
__device__ __forceinline__ double cut_off(double value, double limit) {
    return fmin(fmax(value, -limit), limit);
}

// The whole warp must call these, and every lane gets the result.
__device__ __forceinline__ double warp_sum(double value) {
    for (int step = WARP / 2; step > 0; step /= 2) {
        value += __shfl_xor_sync(WHOLE_WARP, value, step);
    }
    return value;
}

__device__ __forceinline__ double warp_max(double value) {
    for (int step = WARP / 2; step > 0; step /= 2) {
        value = fmax(value, __shfl_xor_sync(WHOLE_WARP, value, step));
    }
    return value;
}

// Whitened coordinates, which lie either by axes or by rows.
struct Table {
    const double* columns;
    long long axis_stride;
    long long row_stride;
    int d;

    __device__ __forceinline__ double at(int axis, long long row) const {
        return columns[axis * axis_stride + row * row_stride];
    }
};


// Whitening

// A thread for each entry of `out`. `frame` holds the origin, and then the matrix, transposed, or
// its diagonal. One of `values` and `singles` is null, and `residuals` may be.
extern "C" __global__ void whiten(
    const double* values,
    const float* singles,
    const double* residuals,
    long long count,
    int d,
    const double* frame,
    int is_full,
    double unit,
    double limit,
    int axes,
    long long axis_stride,
    long long row_stride,
    Real* out
) {
    const long long row = thread_number() / axes;
    const int axis = thread_number() % axes;
    if (row >= count) return;
    auto offset = [&](int k) {
        const double given = singles ? singles[row * d + k] : values[row * d + k];
        const double rounded = given - frame[k];
        return residuals ? rounded + residuals[row * d + k] : rounded;
    };

    const double* matrix = frame + d;
    double whitened = 0;
    if (is_full) {
        for (int k = 0; k < d; k++) whitened = fma(matrix[k * d + axis], offset(k), whitened);
    } else {
        whitened = matrix[axis] * offset(axis);
    }
    out[axis * axis_stride + row * row_stride] = cut_off(whitened * unit, limit);
}


// Ordering
//
// A key is never negative. From its highest bits down, it holds a segment's number, as much of a
// coordinate as there is room for, and a row. So sorting the keys sorts each segment.

// How one segment is sorted.
struct Cut {
    int axis = 0;
    double centre = 0;  // subtracting it keeps the bits that tell a far cluster's members apart

    // The whole warp must call it, each lane with a row of the segment.
    __device__ __forceinline__ Cut(const Table& table, long long probe) {
        double widest = -1;
        for (int k = 0; k < table.d; k++) {
            const double value = table.at(k, probe);
            const double middle = __shfl_sync(WHOLE_WARP, value, WARP / 2);
            const double offset = value - middle;
            const double deviation = offset - warp_sum(offset) / WARP;
            const double spread = __shfl_sync(WHOLE_WARP, warp_sum(deviation * deviation), 0);
            if (spread > widest) {
                widest = spread;
                axis = k;
                centre = middle;
            }
        }
    }

    // With the segment's bits left at 0.
    __device__ __forceinline__ long long key(
        const Table& table, long long row, int segment_bits, long long index_mask
    ) const {
        const long long bits = __double_as_longlong(table.at(axis, row) - centre);
        const unsigned long long in_order = bits < 0 ? ~bits : bits | ~LAST_KEY;
        return ((long long)(in_order >> (1 + segment_bits)) & ~index_mask) | row;
    }
};

// `previous` holds the last round's keys, sorted, or is null before the first.
__device__ __forceinline__ long long row_at(
    const long long* previous, long long place, long long index_mask
) {
    return previous ? previous[place] & index_mask : place;
}

// The keys for one round. Every warp of a segment probes the same rows, and so finds the same cut.
extern "C" __global__ void make_keys(
    const double* columns,
    long long axis_stride,
    long long row_stride,
    int d,
    long long count,
    long long index_mask,
    const long long* previous,
    long long size,
    int blocks_per_segment,
    int segment_bits,
    long long* keys
) {
    const Table table{columns, axis_stride, row_stride, d};
    const long long segment = blockIdx.x / blocks_per_segment;
    const long long start = segment * size;
    const long long length = min(size, count - start);
    const long long first = start + (long long)(blockIdx.x % blocks_per_segment) * KEYS_PER_BLOCK;
    const long long stop = min(first + KEYS_PER_BLOCK, start + length);
    if (first >= stop) return;

    const int lane = threadIdx.x % WARP;
    const Cut cut(table, row_at(previous, start + length * lane / WARP, index_mask));
    const long long prefix = segment << (63 - segment_bits);
    for (long long place = first + threadIdx.x; place < stop; place += blockDim.x) {
        const long long row = row_at(previous, place, index_mask);
        keys[place] = prefix | cut.key(table, row, segment_bits, index_mask);
    }
}

// Batcher's bitonic sort of each aligned run of `size` keys, a power of two. Every exchange puts
// the lesser key first, so the keys from `count` on, which count as infinite, need never be read.
// The whole block must call it. It begins and ends with a barrier.
__device__ __forceinline__ void sort_runs(long long* keys, int count, int size) {
    __syncthreads();
    for (int run = 2; run <= size; run *= 2) {
        for (int step = run / 2; step > 0; step /= 2) {
            for (int pair = threadIdx.x; pair < count; pair += blockDim.x) {
                const int left = 2 * pair - (pair & (step - 1));
                if (left >= count) break;
                const int right = step == run / 2 ? left ^ (run - 1) : left + step;
                if (right >= count) continue;
                const long long left_key = keys[left];
                const long long right_key = keys[right];
                if (right_key < left_key) {
                    keys[left] = right_key;
                    keys[right] = left_key;
                }
            }
            __syncthreads();
        }
    }
}

// The rounds whose segments fit in shared memory. `sizes` is the sum of theirs, and may be 0.
extern "C" __global__ void finish_order(
    const double* columns,
    long long axis_stride,
    long long row_stride,
    int d,
    long long count,
    long long index_mask,
    const long long* previous,
    int sizes,
    long long* order
) {
    __shared__ long long keys[SHARED_KEYS];
    const Table table{columns, axis_stride, row_stride, d};
    const long long first = (long long)blockIdx.x * SHARED_KEYS;
    const int held = min((long long)SHARED_KEYS, count - first);
    const int lane = threadIdx.x % WARP;
    const int warp = threadIdx.x / WARP;
    const int warps = blockDim.x / WARP;

    for (int i = threadIdx.x; i < held; i += blockDim.x) {
        keys[i] = row_at(previous, first + i, index_mask);
    }
    __syncthreads();

    for (int size = SHARED_KEYS; size > 1; size /= 2) {
        if (!(sizes & size)) continue;
        for (int start = warp * size; start < held; start += warps * size) {
            const int length = min(size, held - start);
            const Cut cut(table, keys[start + length * lane / WARP] & index_mask);
            __syncwarp();  // the probes are read before any is replaced
            for (int i = start + lane; i < start + length; i += WARP) {
                keys[i] = cut.key(table, keys[i] & index_mask, 0, index_mask);
            }
        }
        sort_runs(keys, held, size);
    }

    for (int i = threadIdx.x; i < held; i += blockDim.x) order[first + i] = keys[i] & index_mask;
}


// The nodes
//
// A node's summary is a row of 2d + 2: its box's lower corner, the upper one, its greatest local
// scale, and the logarithm of its weight. A level of `width` nodes starts at row `width`.

// A warp for each leaf. `log_weights` and `local_scales` may be null.
extern "C" __global__ void summarise_leaves(
    const double* columns,
    long long axis_stride,
    long long row_stride,
    int d,
    long long count,
    double farthest,
    const long long* order,
    const double* log_weights,
    const double* local_scales,
    long long size,
    long long width,
    double* summaries
) {
    const Table table{columns, axis_stride, row_stride, d};
    const long long leaf = thread_number() / WARP;
    if (leaf >= width) return;
    const int lane = threadIdx.x % WARP;
    const long long start = min(leaf * size, count);
    const long long stop = min(start + size, count);
    double* summary = summaries + (width + leaf) * (2 * d + 2);

    for (int axis = 0; axis < d; axis++) {
        double lower = 2 * farthest;
        double upper = -2 * farthest;
        for (long long i = start + lane; i < stop; i += WARP) {
            lower = fmin(lower, table.at(axis, i));
            upper = fmax(upper, table.at(axis, i));
        }
        lower = -warp_max(-lower);
        upper = warp_max(upper);
        if (lane == 0) {
            summary[axis] = lower;
            summary[d + axis] = upper;
        }
    }

    double widest = 1;
    if (local_scales) {
        widest = 0;
        for (long long i = start + lane; i < stop; i += WARP) {
            widest = fmax(widest, local_scales[order[i]]);
        }
        widest = warp_max(widest);
    }

    double log_peak = 0;
    double total = stop - start;
    if (log_weights) {
        log_peak = WEIGHTLESS_LOG_PEAK;
        for (long long i = start + lane; i < stop; i += WARP) {
            log_peak = fmax(log_peak, log_weights[order[i]]);
        }
        log_peak = warp_max(log_peak);
        total = 0;
        for (long long i = start + lane; i < stop; i += WARP) {
            total += exp(log_weights[order[i]] - log_peak);
        }
        total = warp_sum(total);
    }

    if (lane == 0) {
        summary[2 * d] = start < stop ? widest : EMPTY_NODE_SCALE;
        summary[2 * d + 1] = log_peak + log(total);
    }
}

// A parent's entry in one column of the summaries, from its children's.
__device__ __forceinline__ double combined(double left, double right, int column, int d) {
    if (column < d) return fmin(left, right);
    if (column <= 2 * d) return fmax(left, right);
    const double log_peak = fmax(fmax(left, right), WEIGHTLESS_LOG_PEAK);
    return log_peak + log(exp(left - log_peak) + exp(right - log_peak));
}

// Each block takes `span` nodes of the level of `width`, and summarises all of their ancestors up
// to the one that they share. It reads nothing that another block writes.
extern "C" __global__ void climb(int d, long long width, int span, double* summaries) {
    const int length = 2 * d + 2;
    long long first = (width + (long long)blockIdx.x * span) / 2;
    for (int parents = span / 2; parents > 0; parents /= 2) {
        for (long long i = threadIdx.x; i < (long long)parents * length; i += blockDim.x) {
            const long long parent = first + i / length;
            const int column = i % length;
            const double* left = summaries + 2 * parent * length + column;
            summaries[parent * length + column] = combined(left[0], left[length], column, d);
        }
        __syncthreads();
        first /= 2;
    }
}

// A thread for each node, which applies a `NodeRule`. Row 0, which is unused, repeats the root.
extern "C" __global__ void describe_nodes(
    const double* summaries,
    long long count,
    int d,
    double farthest,
    double slack,
    double unit,
    double limit,
    double rate,
    int power,
    int has_peak,
    double log_peak,
    Real* nodes
) {
    const long long number = thread_number();
    if (number >= count) return;
    const double* summary = summaries + max(number, 1LL) * (2 * d + 2);
    Real* node = nodes + number * (2 * d + 2);

    double size = 0;
    for (int axis = 0; axis < d; axis++) size += fmax(fabs(summary[axis]), fabs(summary[d + axis]));
    const double growth = slack * fmin(size, farthest);
    for (int axis = 0; axis < d; axis++) {
        node[axis] = cut_off((summary[axis] - growth) * unit, limit);
        node[d + axis] = cut_off((summary[d + axis] + growth) * unit, limit);
    }

    const double widest = summary[2 * d];
    node[2 * d] = -rate / (power == 2 ? widest * widest : widest);
    node[2 * d + 1] = has_peak ? (summary[2 * d + 1] + log_peak) / LOG_OF_TWO : 1;
}
