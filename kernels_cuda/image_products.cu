// For each pair of points, the sum over the samples of the product of a compact radial kernel's
// terms at the two. `WallLoops.image_products` in fastkde/_backends/wall_loops.py describes it.
//
// Macros, from fastkde/_backends/gpu/wall_programs.py:
//   D, DIAGONAL, TILE, TILES_PER_GROUP
//   SQUARED, POWER, ROOTED, POLYNOMIAL  the profile

// A point is D values and then D residuals.
constexpr int POINT = 2 * D;

__device__ bool holds_both(const double* box, const double* pair) {
    for (int start = 0; start < 2 * POINT; start += POINT) {
        for (int axis = 0; axis < D; axis++) {
            const double place = pair[start + axis] + pair[start + D + axis];
            if (place < box[axis] || place > box[D + axis]) return false;
        }
    }
    return true;
}

// A sample's numbers are TILE apart.
__device__ double term(const double* whitening, const double* sample, const double* point) {
    double v = 0;
    for (int axis = 0; axis < D; axis++) {
        double u = 0;
        for (int other = DIAGONAL ? axis : 0; other <= axis; other++) {
            const double offset = sample[other * TILE] - point[other] - point[D + other];
            u += offset * whitening[axis * D + other];
        }
        v += u * u;
    }
    v *= sample[D * TILE];
    if (!(v < 1)) return 0;
    if (!SQUARED) v = sqrt(v);

    const double polynomial[] = {POLYNOMIAL};
    double value = 0;
    for (int degree = sizeof(polynomial) / sizeof(double) - 1; degree >= 0; degree--) {
        value = value * v + polynomial[degree];
    }
    for (int k = 0; k < POWER; k++) value *= 1 - v;
    return ROOTED ? value * sqrt(1 - v) : value;
}

extern "C" __global__ void image_products(
    const double* samples,
    const double* tile_boxes,
    long long tiles,
    const double* group_boxes,
    const double* whitening,
    const double* pairs,
    long long count,
    double* sums
) {
    const long long i = (long long)blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= count) return;
    double pair[2 * POINT];
    for (int k = 0; k < 2 * POINT; k++) pair[k] = pairs[i * 2 * POINT + k];

    double total = 0;
    for (long long start = 0; start < tiles; start += TILES_PER_GROUP) {
        if (!holds_both(group_boxes + start / TILES_PER_GROUP * 2 * D, pair)) continue;
        for (long long tile = start; tile < start + TILES_PER_GROUP && tile < tiles; tile++) {
            if (!holds_both(tile_boxes + tile * 2 * D, pair)) continue;
            for (int place = 0; place < TILE; place++) {
                const double* sample = samples + tile * (D + 2) * TILE + place;
                const double both = term(whitening, sample, pair) * term(whitening, sample, pair + POINT);
                total += sample[(D + 1) * TILE] * both;
            }
        }
    }
    sums[i] = total;
}
