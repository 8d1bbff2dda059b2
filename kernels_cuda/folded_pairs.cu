// A Gaussian that is folded axis by axis, at every pair. A thread has one point, and a row of the
// grid has one run of the samples. fastkde/_model/folded_terms.py has the formula.
//
// Macros, from fastkde/_backends/gpu/wall_programs.py:
//   D, ADAPTIVE, SQUARED, DERIVATIVES, NO_SCALE
//   the constants of fastkde/_backends/wall_loops.py, which describes the records

constexpr int TAIL = D * AXIS_FIELDS;
constexpr int UNROLLED_AXES = D <= 16 ? D : 1;  // with more, a point outgrows the registers

// Over an axis's images, the sums of their terms and of those times powers of the offset.
// The nearest image's term is the unit.
struct Moments {
    double total;
    double first;
    double second;
};

// Adds the images of one family, from a rank on. `sign` is -1 if they are mirrored.
__device__ void add_family(
    Moments& moments, double t, double nearest, double sign, double repeat, int rank, int size
) {
    const double outwards = nearest < 0 ? -repeat : repeat;
    for (; rank < size; rank++) {
        const int turns = rank % 2 ? -(rank + 1) / 2 : rank / 2;
        const double o = nearest + turns * outwards;
        const double ratio = exp2(fmin((t - o) * (t + o), 0.0));
        moments.total += ratio;
        moments.first += sign * o * ratio;
        moments.second += o * o * ratio;
    }
}

// Returns the offset from the nearest image.
__device__ double fold(
    Moments& moments, const double* axis, const double* sample, const double* point, double inverse
) {
    double t = sample[COORDINATE] - point[COORDINATE];
    if (!ADAPTIVE && !DERIVATIVES && axis[KIND] == TABLED) {
        const double by_lower = exp2(-4 * sample[COORDINATE] * point[COORDINATE]);
        moments.total = 1 + by_lower * (1 + sample[BALANCE] * point[BALANCE])
            + sample[ABOVE_LOWER] * point[BELOW_UPPER] + sample[BELOW_UPPER] * point[ABOVE_LOWER];
        return t;
    }

    t *= axis[PER_UNIT];
    if (axis[KIND] == PERIODIC) {
        const double upwards = sample[ABOVE_LOWER] + point[BELOW_UPPER];
        const double downwards = sample[BELOW_UPPER] + point[ABOVE_LOWER];
        if (downwards < t) t = -downwards;
        else if (upwards < -t) t = upwards;
    }
    t *= inverse;
    moments = {1.0, t, t * t};
    if (axis[KIND] == OPEN) return t;

    const int sides = 2 * (int)ceil(axis[REACH] / inverse);  // as in `family_size`
    const int size = DERIVATIVES || sides == 0 ? sides + 1 : sides;
    const double repeat = axis[REPEAT] * inverse;
    add_family(moments, t, t, 1.0, repeat, 1, size);
    if (axis[KIND] == WALLED) {
        const double by_lower = sample[ABOVE_LOWER] + point[ABOVE_LOWER];
        const double by_upper = sample[BELOW_UPPER] + point[BELOW_UPPER];
        const double mirrored = by_lower < by_upper ? by_lower : -by_upper;
        add_family(moments, t, mirrored * inverse, -1.0, repeat, 0, size);
    }
    return t;
}

// `sums` is (runs, 1 + values + partials, m) and starts at 0. They are in units of 2^scales.
extern "C" __global__ void folded_pairs(
    const double* axes,
    const long long* slot_pairs,
    long long partials,
    const double* samples,
    long long n,
    long long values,
    const double* points,
    long long m,
    double* scales,
    double* sums
) {
    const long long i = (long long)blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= m) return;
    double point[TAIL];
    for (int field = 0; field < TAIL; field++) point[field] = points[i * (TAIL + 1) + field];
    const long long left_out = (long long)points[i * (TAIL + 1) + TAIL + LEFT_OUT];
    const long long others = values + partials;
    double* own_sums = sums + blockIdx.y * (1 + others) * m + i;
    double slots[1 + 2 * D];
    slots[0] = 1;

    double offset = NO_SCALE;
    double total = 0;
    const long long stop = n * (blockIdx.y + 1) / gridDim.y;
    for (long long j = n * blockIdx.y / gridDim.y; j < stop; j++) {
        if (j == left_out) continue;
        const double* sample = samples + j * (TAIL + FIRST_VALUE + values);
        const double inverse = ADAPTIVE ? sample[TAIL + INVERSE_SCALE] : 1.0;
        double square = 0;
        double factor = 1;
#pragma unroll UNROLLED_AXES
        for (int k = 0; k < D; k++) {
            Moments moments = {1.0, 0.0, 0.0};
            const int start = k * AXIS_FIELDS;
            const double t =
                fold(moments, axes + k * AXIS_COLUMNS, sample + start, point + start, inverse);
            square += t * t;
            factor *= moments.total;
            if (DERIVATIVES) {
                slots[1 + k] = -UNIT * moments.first / moments.total;
                slots[1 + D + k] = UNIT * UNIT * moments.second / moments.total - 1;
            }
        }
        if (SQUARED) {
            square *= 2;
            factor *= factor;
        }

        const double exponent = sample[TAIL + LOG2_WEIGHT] - square;
        if (exponent > offset) {
            const double shrinkage = exp2(offset - ceil(exponent));
            offset = ceil(exponent);
            total *= shrinkage;
            for (long long k = 1; k <= others; k++) own_sums[k * m] *= shrinkage;
        }
        const double term = exp2(exponent - offset) * factor;
        total += term;
        for (long long k = 0; k < values; k++) {
            own_sums[(1 + k) * m] += term * sample[TAIL + FIRST_VALUE + k];
        }
        for (long long k = 0; DERIVATIVES && k < partials; k++) {
            own_sums[(1 + k) * m] += term * slots[slot_pairs[2 * k]] * slots[slot_pairs[2 * k + 1]];
        }
    }
    own_sums[0] = total;
    scales[blockIdx.y * m + i] = offset;
}
