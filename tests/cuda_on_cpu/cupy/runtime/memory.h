// Checks every access to memory. Kernels are built with g++'s sanitiser hooks, which end here.
#pragma once
#include <link.h>

#include <cstring>
#include <vector>

#include "failure.h"

extern "C" void* __tls_get_addr(size_t* module_and_offset);

struct Range {
    char* start;
    size_t size;

    bool holds(const char* address, size_t bytes) const {
        return bytes <= size && size_t(address) - size_t(start) <= size - bytes;
    }
};

constexpr int POISON = 0xff;             // NaN or -1, in every type
constexpr size_t SHARED_ADDRESS = 1024;  // of shared memory's first byte, as PTX sees it

static Range stacks;
static Range shared;
static std::vector<Range> allowed;
static Range last_used;
static size_t library_base;

extern "C" {
size_t emu_fault_offset;  // where in the kernel's library a bad access was made
}

static void check(char* address, size_t bytes, const char* access, void* return_address) {
    if (bytes == 0 || stacks.holds(address, bytes) || shared.holds(address, bytes)) return;
    if (last_used.holds(address, bytes)) return;
    for (const Range& range : allowed) {
        if (range.holds(address, bytes)) {
            last_used = range;
            return;
        }
    }
    emu_fault_offset = size_t(return_address) - 1 - library_base;
    emu_fail("out-of-bounds %s of %zu bytes", access, bytes);
}

// A kernel may use its library's own data. Its shared memory is the thread-local part.
static int allow_library(dl_phdr_info* library, size_t, void* path) {
    if (strcmp(library->dlpi_name, (const char*)path) != 0) return 0;
    library_base = library->dlpi_addr;
    for (int i = 0; i < library->dlpi_phnum; i++) {
        const auto& segment = library->dlpi_phdr[i];
        if (segment.p_type == PT_LOAD) {
            allowed.push_back({(char*)library_base + segment.p_vaddr, segment.p_memsz});
        } else if (segment.p_type == PT_TLS) {
            size_t module_and_offset[] = {library->dlpi_tls_modid, 0};
            shared = {(char*)__tls_get_addr(module_and_offset), segment.p_memsz};
        }
    }
    return 1;
}

static void allow_only_library(const char* path) {
    allowed.clear();
    shared = {};
    last_used = {};
    dl_iterate_phdr(allow_library, (void*)path);
}

static char* shared_pointer(size_t address, int bytes) {
    char* pointer = shared.start + (address - SHARED_ADDRESS);
    if (!shared.holds(pointer, bytes)) emu_fail("out-of-bounds shared address %zu", address);
    if (address % bytes) emu_fail("misaligned shared address %zu", address);
    return pointer;
}

struct SourceLine {
    const char* file;
    int line;
};

extern "C" {
size_t __cvta_generic_to_shared(char* pointer) {
    return SHARED_ADDRESS + (pointer - shared.start);
}

#define HOOKS(bytes)                                                 \
    void __asan_load##bytes##_noabort(char* address) {               \
        check(address, bytes, "read", __builtin_return_address(0));  \
    }                                                                \
    void __asan_store##bytes##_noabort(char* address) {              \
        check(address, bytes, "write", __builtin_return_address(0)); \
    }
HOOKS(1)
HOOKS(2)
HOOKS(4)
HOOKS(8)
HOOKS(16)

void __asan_loadN_noabort(char* address, size_t bytes) {
    check(address, bytes, "read", __builtin_return_address(0));
}
void __asan_storeN_noabort(char* address, size_t bytes) {
    check(address, bytes, "write", __builtin_return_address(0));
}
void __asan_handle_no_return() {}
void __asan_before_dynamic_init() {}
void __asan_after_dynamic_init() {}

void __ubsan_handle_out_of_bounds(SourceLine* at, int index) {
    emu_fail("%s:%d: out-of-bounds index %d", at->file, at->line, index);
}
void __ubsan_handle_type_mismatch_v1(SourceLine* at) {
    emu_fail("%s:%d: misaligned address", at->file, at->line);
}
}
