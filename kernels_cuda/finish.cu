// From sums to results, as `LogSum.value` and `LogSum.log` find them.
// `PassLoops.finish` in fastkde/_backends/passes.py describes it.
//
// Macros, from fastkde/_backends/gpu/pass_programs.py:
//   REAL  the results' type
//   LARGEST_EXPONENT

using Real = REAL;

// Sum i is totals[i] * exp(scales[i] + shift). `scales` and `index` may be null.
extern "C" __global__ void finish(
    const double* scales,
    double shift,
    const double* totals,
    long long count,
    bool logarithm,
    const long long* index,
    Real* out
) {
    const long long i = (long long)blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= count) return;
    const double scale = scales ? scales[i] + shift : shift;
    double result;
    if (logarithm) {
        result = log(fabs(totals[i])) + scale;
    } else {
        // In two steps, so that only the result itself can leave the range.
        const double root = exp(scale / 2 > LARGEST_EXPONENT ? LARGEST_EXPONENT : scale / 2);
        result = totals[i] * root * root;
    }
    out[index ? index[i] : i] = result;
}
