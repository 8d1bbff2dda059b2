"""Which vector registers Numba compiles for."""

from numba.core.registry import cpu_target

# Switching any of these off takes AVX-512's registers with it.
_AVX512_NEEDS = (
    "sse",
    "sse2",
    "sse3",
    "ssse3",
    "sse4.1",
    "sse4.2",
    "avx",
    "avx2",
    "fma",
    "f16c",
    "avx512f",
    "evex512",
)


def _compiles_for_avx512() -> bool:
    """Numba's settings, or its caution on a virtual machine, can hide features that the CPU has."""
    _triple, _cpu_name, listed = cpu_target.target_context.codegen().magic_tuple()
    features = listed.split(",")
    return "+avx512f" in features and not any(f"-{name}" in features for name in _AVX512_NEEDS)


WIDE = _compiles_for_avx512()  # 32 registers of 64 bytes; otherwise count on 16 of 32
