// CUDA's built-in names, for g++. Like NVRTC, it brings in no standard header.
// The functions whose names start with emu_ are in ../runtime.
#define __global__
#define __device__
#define __restrict__
#define __forceinline__ inline
#define __shared__ thread_local  // all of a block's fibres run on one thread
#define __align__(n) __attribute__((aligned(n)))
#define EMU_EXPORT extern "C" __attribute__((externally_visible, visibility("default")))

using size_t = __SIZE_TYPE__;

struct dim3 { unsigned x, y, z; };
struct __align__(8) uint2 { unsigned x, y; };
struct __align__(16) uint4 { unsigned x, y, z, w; };
struct __align__(8) float2 { float x, y; };
struct __align__(16) float4 { float x, y, z, w; };
struct __align__(16) double2 { double x, y; };

extern "C" {
extern const dim3 threadIdx, blockIdx, blockDim, gridDim;
[[noreturn]] void emu_fail(const char* format, ...);
void emu_barrier(int line);
void emu_collective(unsigned mask, void (*operation)(void** records), void* record);
void emu_mma(void** records);
void emu_copy(unsigned to, const void* from, int bytes);
void emu_commit_copies();
void emu_wait_for_copies(int groups_left);
size_t __cvta_generic_to_shared(const void* pointer);
int printf(const char* format, ...);
void* memset(void* start, int byte, size_t size);
}

namespace emu {
constexpr int LANES = 32;

template <class To, class From>
To same_bits(From x) {
    return __builtin_bit_cast(To, x);
}
}  // namespace emu

#include <mathematics.h>
#include <warps.h>

inline void __syncthreads(int line = __builtin_LINE()) {
    emu_barrier(line);
}

// Only for the types that CUDA has, so that atomicAdd(long long*) fails here too.
#define EMU_ATOMIC_ADD(T)                    \
    inline T atomicAdd(T* address, T term) { \
        const T old = *address;              \
        *address = old + term;               \
        return old;                          \
    }
EMU_ATOMIC_ADD(int)
EMU_ATOMIC_ADD(unsigned)
EMU_ATOMIC_ADD(unsigned long long)
EMU_ATOMIC_ADD(float)
EMU_ATOMIC_ADD(double)

// What _rewrite.py turns launch bounds and PTX into
namespace emu {
inline void check_launch_bounds(unsigned most_threads) {
    if (blockDim.x * blockDim.y * blockDim.z > most_threads) {
        emu_fail("the block exceeds __launch_bounds__(%u)", most_threads);
    }
}

inline float from_float16(unsigned short bits) {
#ifdef __aarch64__
    return same_bits<__fp16>(bits);
#else
    return same_bits<_Float16>(bits);
#endif
}

// D = A B + C. `registers` is laid out as `MmaRegisters` in ../runtime/mma.h.
template <class... Register>
void mma(float& d0, float& d1, float& d2, float& d3, Register... abc) {
    static_assert(sizeof...(Register) == 10, "mma takes 4 + 2 + 4 registers for A, B and C");
    float registers[] = {same_bits<float>(abc)...};
    emu_collective(~0u, emu_mma, registers);
    const float* c = registers + 6;
    d0 = c[0];
    d1 = c[1];
    d2 = c[2];
    d3 = c[3];
}

template <class Address>
void copy_async(unsigned to, Address from, int bytes) {
    emu_copy(to, (const void*)from, bytes);
}
}  // namespace emu

// A kernel's signature, and one way to call any kernel
namespace emu {
struct Parameter {
    char kind;  // as NumPy has it: 'f' for a real, 'i' for an integer, and 'V' for a struct
    int size;
    bool is_pointer;
};

template <class T>
constexpr char kind_of() {
    if (__is_class(T)) return 'V';
    return __is_same(T, float) || __is_same(T, double) ? 'f' : 'i';
}

template <class T>
constexpr Parameter parameter = {kind_of<T>(), sizeof(T), false};
template <class T>
constexpr Parameter parameter<T*> = {kind_of<T>(), sizeof(T), true};
template <class T>
constexpr Parameter parameter<const T*> = parameter<T*>;

// It ends with a parameter of no size.
template <class... Argument>
const Parameter* signature(void (*)(Argument...)) {
    static Parameter all[] = {parameter<Argument>..., {}};
    return all;
}

// Each argument in `packed` is padded to a multiple of 16 bytes.
template <class... Argument>
void call(void (*kernel)(Argument...), char* packed) {
    auto take = [&](size_t size) {
        char* start = packed;
        packed += (size + 15) / 16 * 16;
        return start;
    };
    // Only between braces are arguments evaluated from left to right.
    struct InOrder {
        InOrder(void (*kernel)(Argument...), Argument... arguments) {
            kernel(arguments...);
        }
    };
    InOrder{kernel, *(Argument*)take(sizeof(Argument))...};
}
}  // namespace emu
