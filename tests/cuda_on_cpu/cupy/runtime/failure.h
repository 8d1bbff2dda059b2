// Which thread is running, and how a launch ends early.
#pragma once
#include <setjmp.h>

#include <cstdarg>
#include <cstdio>

constexpr int LANES = 32;

struct Dim { unsigned x, y, z; };

extern "C" {
Dim threadIdx, blockIdx, blockDim, gridDim;
}

static sigjmp_buf end_of_launch;
static char failure[1024];

extern "C" [[noreturn]] void emu_fail(const char* format, ...) {
    char reason[900];
    va_list values;
    va_start(values, format);
    vsnprintf(reason, sizeof reason, format, values);
    va_end(values);
    snprintf(
        failure, sizeof failure, "%s in block (%u, %u, %u), thread (%u, %u, %u)", reason,
        blockIdx.x, blockIdx.y, blockIdx.z, threadIdx.x, threadIdx.y, threadIdx.z
    );
    siglongjmp(end_of_launch, 1);
}
