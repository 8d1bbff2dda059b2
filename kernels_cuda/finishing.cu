// What follows a direct sum: merging its partial sums, and checking its rounding.
//
// Macros, from fastkde/_backends/gpu/pair_programs.py:
//   REAL               the type of the points' coordinates
//   THREADS            in a block: a power of two
//   LOWEST_USABLE_LOG  see fastkde/_margins/backends.py

using Real = REAL;
constexpr double LOG_OF_TWO = 0.6931471805599453;
constexpr double LOWEST_DOUBLE = -1.7976931348623157e308;
constexpr int TOTAL_ROW = 1;  // of a partial sum, after its offset

// Of a point's coordinates as they were rounded.
__device__ __forceinline__ double squared_norm(const Real* points, long long point, int d) {
    double norm = 0;
    for (int k = 0; k < d; k++) {
        const double x = points[point * d + k];
        norm = fma(x, x, norm);
    }
    return norm;
}

// The threads that merge one sum. A block has several teams, whose members alternate, so that
// neighbouring threads read neighbouring points.
struct Team {
    int size;  // a power of two, up to THREADS

    __device__ __forceinline__ int per_block() const {
        return THREADS / size;
    }
    __device__ __forceinline__ int member() const {
        return threadIdx.x / per_block();
    }
    __device__ __forceinline__ long long number() const {
        return (long long)blockIdx.x * per_block() + threadIdx.x % per_block();
    }

    // Every thread of the block must call this, and gets its own team's result.
    template <class Combine>
    __device__ __forceinline__ double reduce(double* scratch, double own, Combine combine) const {
        if (size == 1) return own;
        scratch[threadIdx.x] = own;
        __syncthreads();
        for (int half = THREADS / 2; half >= per_block(); half /= 2) {
            if (threadIdx.x < half) {
                scratch[threadIdx.x] = combine(scratch[threadIdx.x], scratch[threadIdx.x + half]);
            }
            __syncthreads();
        }
        const double result = scratch[threadIdx.x % per_block()];
        __syncthreads();
        return result;
    }
};

struct LogSum {
    double scale;
    double total;
};

// As `RunningSum::write` leaves them: (count, rows, m).
struct PartialSums {
    const double* numbers;
    int count;
    int rows;
    long long m;

    __device__ __forceinline__ double at(long long partial, int row, long long point) const {
        return numbers[(partial * rows + row) * m + point];
    }

    // One row's sum, on the point's largest offset. Every thread of the block must call this.
    __device__ __forceinline__ LogSum merged(Team team, int row, long long point) const {
        __shared__ double scratch[THREADS];
        double offset = LOWEST_DOUBLE;
        for (int partial = team.member(); partial < count; partial += team.size) {
            offset = fmax(offset, at(partial, 0, point));
        }
        offset = team.reduce(scratch, offset, [](double a, double b) { return fmax(a, b); });

        double total = 0;
        double excess = 0;  // what rounding has added to the total
        for (int partial = team.member(); partial < count; partial += team.size) {
            const double shrink = exp2(at(partial, 0, point) - offset);
            const double added = at(partial, row, point) * shrink - excess;
            const double new_total = total + added;
            excess = (new_total - total) - added;
            total = new_total;
        }
        total = team.reduce(scratch, total, [](double a, double b) { return a + b; });
        return {offset * LOG_OF_TWO, total};
    }
};

// Merges the rows from `first_row` on, each into a column of `totals`. A point has one scale.
// `Targets` describes `log_per_norm`. The points are read only if that is not 0.
extern "C" __global__ void __launch_bounds__(THREADS) merge_sums(
    const double* partials,
    int count,
    int rows,
    int first_row,
    long long m,
    int team_size,
    const Real* points,
    int d,
    double log_per_norm,
    double* scales,
    double* totals
) {
    const Team team{team_size};
    const int columns = rows - first_row;
    const long long entry = min(team.number(), columns * m - 1);  // spare teams repeat the last
    const long long point = entry % m;
    const int column = entry / m;
    LogSum sum = PartialSums{partials, count, rows, m}.merged(team, first_row + column, point);
    if (team.member() != 0 || team.number() != entry) return;

    totals[point * columns + column] = sum.total;
    if (column != 0) return;
    if (log_per_norm != 0) sum.scale += log_per_norm * squared_norm(points, point, d);
    scales[point] = sum.scale;
}

// Writes each sum's logarithm plus `log_factor`, and marks those that cannot be used.
// They include all the points that are not finite, whose sums are 0 or NaN.
extern "C" __global__ void __launch_bounds__(THREADS) merge_logs(
    const double* partials,
    int count,
    long long m,
    int team_size,
    double log_factor,
    double* logs,
    bool* unusable
) {
    const Team team{team_size};
    const long long point = min(team.number(), m - 1);
    const PartialSums parts{partials, count, TOTAL_ROW + 1, m};
    const LogSum sum = parts.merged(team, TOTAL_ROW, point);
    if (team.member() != 0 || team.number() != point) return;

    const double result = log(sum.total) + sum.scale + log_factor;
    logs[point] = result;
    unusable[point] = !(result > LOWEST_USABLE_LOG);
}

// Lists, in no order, the points that fail the test of `RoundingBound`, which names the numbers.
// `totals` is null before the sums are known, and `log_atols` if `log_atol` serves every point.
extern "C" __global__ void __launch_bounds__(THREADS) check_rounding(
    const Real* points,
    int d,
    long long m,
    const double* scales,
    const double* totals,
    const double* log_atols,
    double log_atol,
    double unit,
    double slip,
    double squared_slope,
    double squared_slope_per_depth,
    double dot_error,
    double share,
    double rtol,
    double allowed_per_depth,
    double farthest_trusted,
    double least_likely_depth,
    double likely_depth_rate,
    double log_total_weight,
    double negligible_below_atol,
    long long* failure_count,
    long long* failures
) {
    const long long point = (long long)blockIdx.x * THREADS + threadIdx.x;
    if (point >= m) return;

    const double rho = sqrt(squared_norm(points, point, d)) / unit;
    double depth = least_likely_depth + likely_depth_rate * rho * rho;
    if (totals) {
        if (log_atols) log_atol = log_atols[point];
        const double log_sum = log(fabs(totals[point])) + scales[point];
        depth = fabs(log_total_weight - (log_sum < log_atol ? log_atol : log_sum));  // keeps NaN
        if (log_sum < log_atol - negligible_below_atol) rtol = 1;
    }
    const double slope = sqrt(squared_slope + squared_slope_per_depth * depth);
    const double error = (slip * slope + dot_error * rho) * rho;
    const double allowed = share * rtol + allowed_per_depth * depth;
    if (error <= allowed && rho < farthest_trusted && depth < farthest_trusted) return;
    failures[atomicAdd((unsigned long long*)failure_count, 1ull)] = point;
}
