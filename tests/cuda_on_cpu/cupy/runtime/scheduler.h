// Runs one block. Each thread is a fibre that runs until it meets a barrier or a warp's operation.
// Each warp runs as far ahead as it can, so that a missing barrier shows.
#pragma once
#include <sys/mman.h>

#include <algorithm>

#include "machine.h"
#include "memory.h"

constexpr int MOST_THREADS = 1024;
constexpr size_t STACK_BYTES = 256 << 10;
constexpr size_t GUARD_BYTES = 4096;
constexpr int COPY_BYTES = 16;

// One cp.async. Its target holds poison until the thread has waited for its group.
struct Copy {
    char* to;
    int group;
    char data[COPY_BYTES];
};

struct Thread {
    enum { READY, AT_BARRIER, AT_COLLECTIVE, DONE } state;
    Dim index;
    void* stack;
    int barrier_line;
    unsigned mask;  // of the lanes that its collective operation waits for
    void (*operation)(void** records);
    void* record;
    int committed_groups;
    std::vector<Copy> copies;
};

static Thread threads[MOST_THREADS];
static Thread* running;
static void* scheduler_stack;
static void (*kernel)(void* arguments);
static void* kernel_arguments;

static void yield() {
    emu_switch(&running->stack, scheduler_stack);
}

extern "C" {
void emu_barrier(int line) {
    running->state = Thread::AT_BARRIER;
    running->barrier_line = line;
    yield();
}

void emu_collective(unsigned mask, void (*operation)(void**), void* record) {
    const int lane = (running - threads) % LANES;
    if (!(mask & 1u << lane)) emu_fail("a lane is missing from its own mask %#x", mask);
    running->state = Thread::AT_COLLECTIVE;
    running->mask = mask;
    running->operation = operation;
    running->record = record;
    yield();
}

void emu_copy(unsigned to, char* from, int bytes) {
    if (bytes != COPY_BYTES) emu_fail("cp.async.cg of %d bytes", bytes);
    if (size_t(from) % bytes) emu_fail("misaligned cp.async source");
    check(from, bytes, "read", __builtin_return_address(0));
    Copy copy{shared_pointer(to, bytes), running->committed_groups};
    memcpy(copy.data, from, bytes);
    memset(copy.to, POISON, bytes);
    running->copies.push_back(copy);
}

void emu_commit_copies() {
    running->committed_groups++;
}

void emu_wait_for_copies(int groups_left) {
    std::vector<Copy>& copies = running->copies;
    const int first_left = running->committed_groups - groups_left;
    auto copy = copies.begin();
    for (; copy != copies.end() && copy->group < first_left; copy++) {
        memcpy(copy->to, copy->data, COPY_BYTES);
    }
    copies.erase(copies.begin(), copy);
}
}

static void allocate_stacks() {
    const size_t size = MOST_THREADS * STACK_BYTES;
    const int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
    stacks = {(char*)mmap(nullptr, size, PROT_READ | PROT_WRITE, flags, -1, 0), size};
    for (int i = 0; i < MOST_THREADS; i++) {
        mprotect(stacks.start + i * STACK_BYTES, GUARD_BYTES, PROT_NONE);
    }
}

static void run_fibre() {
    kernel(kernel_arguments);
    running->state = Thread::DONE;
    yield();
}

static Thread new_thread(unsigned number) {
    const size_t stagger = number % 61 * 64;  // so that the stacks' tops share no cache set
    void** stack = (void**)(stacks.start + (number + 1) * STACK_BYTES - stagger) - SAVED_WORDS;
    stack[RETURN_WORD] = (void*)run_fibre;
    const unsigned row = number / blockDim.x;
    return {Thread::READY, {number % blockDim.x, row % blockDim.y, row / blockDim.y}, stack};
}

// Completes the waiting thread's operation, if all the living lanes of its mask have reached it.
static bool complete_collective(const Thread& waiting, Thread* warp, int lanes) {
    void* records[LANES] = {};
    for (int lane = 0; lane < lanes; lane++) {
        const Thread& other = warp[lane];
        const bool is_same = other.mask == waiting.mask && other.operation == waiting.operation;
        if (other.state == Thread::AT_COLLECTIVE && is_same) {
            records[lane] = other.record;
        } else if (other.state != Thread::DONE && waiting.mask & 1u << lane) {
            return false;
        }
    }
    const Range before = last_used;
    last_used = {nullptr, ~size_t(0)};  // the shim's own accesses need no check
    waiting.operation(records);
    last_used = before;
    for (int lane = 0; lane < lanes; lane++) {
        if (records[lane]) warp[lane].state = Thread::READY;
    }
    return true;
}

static bool complete_any_collective(Thread* warp, int lanes) {
    return std::any_of(warp, warp + lanes, [&](const Thread& thread) {
        return thread.state == Thread::AT_COLLECTIVE && complete_collective(thread, warp, lanes);
    });
}

static void run_warp(Thread* warp, int lanes, bool backwards) {
    do {
        for (int i = 0; i < lanes; i++) {
            running = warp + (backwards ? lanes - 1 - i : i);
            threadIdx = running->index;
            if (running->state == Thread::READY) emu_switch(&scheduler_stack, running->stack);
        }
    } while (complete_any_collective(warp, lanes));
}

// Lets every living thread pass its barrier. Returns whether there was any.
static bool open_barrier(int count) {
    int line = 0;
    for (Thread* thread = threads; thread < threads + count; thread++) {
        if (thread->state == Thread::DONE) continue;
        threadIdx = thread->index;
        if (thread->state == Thread::AT_COLLECTIVE) {
            emu_fail("deadlock: mask %#x never converges", thread->mask);
        }
        if (line != 0 && line != thread->barrier_line) {
            emu_fail("deadlock: __syncthreads at lines %d and %d", line, thread->barrier_line);
        }
        line = thread->barrier_line;
        thread->state = Thread::READY;
    }
    return line != 0;
}

static void run_block(bool backwards) {
    const int count = blockDim.x * blockDim.y * blockDim.z;
    const int warps = (count + LANES - 1) / LANES;
    memset(shared.start, POISON, shared.size);
    for (int i = 0; i < count; i++) {
        threads[i] = new_thread(i);
    }
    do {
        for (int i = 0; i < warps; i++) {
            const int first = LANES * (backwards ? warps - 1 - i : i);
            run_warp(threads + first, std::min(count - first, LANES), backwards);
        }
    } while (open_barrier(count));
}
