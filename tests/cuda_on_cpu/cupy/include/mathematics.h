// CUDA's mathematics, from the C library. Each comes as exp(double), expf(float) and exp(float) do.

#define EMU_UNARY(F)              \
    extern "C" double F(double);  \
    extern "C" float F##f(float); \
    inline float F(float x) {     \
        return F##f(x);           \
    }
EMU_UNARY(ceil)
EMU_UNARY(erf)
EMU_UNARY(erfc)
EMU_UNARY(exp)
EMU_UNARY(exp2)
EMU_UNARY(fabs)
EMU_UNARY(floor)
EMU_UNARY(log)
EMU_UNARY(log2)
EMU_UNARY(sqrt)

#define EMU_BINARY(F)                    \
    extern "C" double F(double, double); \
    extern "C" float F##f(float, float); \
    inline float F(float x, float y) {   \
        return F##f(x, y);               \
    }
EMU_BINARY(fmax)
EMU_BINARY(fmin)
EMU_BINARY(pow)

extern "C" double fma(double, double, double);
extern "C" float fmaf(float, float, float);
inline float fma(float x, float y, float z) {
    return fmaf(x, y, z);
}

// Like fmin and fmax, these prefer a number to NaN.
template <class A, class B>
auto min(A a, B b) -> decltype(a + b) {
    return b < a || a != a ? b : a;
}
template <class A, class B>
auto max(A a, B b) -> decltype(a + b) {
    return b > a || a != a ? b : a;
}

inline int __popc(unsigned x) {
    return __builtin_popcount(x);
}
inline int __ffs(int x) {
    return __builtin_ffs(x);
}
inline float __int_as_float(int x) {
    return emu::same_bits<float>(x);
}
inline int __double2loint(double x) {
    return emu::same_bits<long long>(x);
}
inline int __double2hiint(double x) {
    return emu::same_bits<long long>(x) >> 32;
}
inline double __hiloint2double(int upper_word, int lower_word) {
    return emu::same_bits<double>((unsigned long long)upper_word << 32 | (unsigned)lower_word);
}
inline long long __double_as_longlong(double x) {
    return emu::same_bits<long long>(x);
}
