// Runs a grid, one block after another, and turns a crash or a hang into a message.
#include <signal.h>
#include <unistd.h>

#include <ctime>
#include <iterator>

#include "mma.h"
#include "scheduler.h"

struct Launch {
    const char* path;  // of the kernel's library
    void (*entry)(void* arguments);
    void* arguments;
    Dim grid;
    Dim block;
    const Range* arrays;  // that the kernel may use
    int array_count;
    bool flushes_subnormals;
    int block_seconds;
};

// While it lives, a crash, or a block that runs out of time, ends the launch and not the process.
class Watchdog {
    static constexpr int SIGNALS[] = {SIGSEGV, SIGFPE, SIGILL, SIGTRAP, SIGVTALRM};
    static constexpr int COUNT = std::size(SIGNALS);
    struct sigaction old_actions[COUNT];
    stack_t old_stack;
    timer_t timer;

    static void fail(int signal) {
        if (signal != SIGVTALRM) emu_fail("%s", strsignal(signal));
        emu_fail("deadlock or too much work: CUDA_ON_CPU_BLOCK_SECONDS passed");
    }

public:
    Watchdog() {
        static char handler_stack[128 << 10];  // a fibre's own may have overflowed
        const stack_t stack{handler_stack, 0, sizeof handler_stack};
        sigaltstack(&stack, &old_stack);

        struct sigaction action {};
        action.sa_flags = SA_ONSTACK;
        action.sa_handler = fail;
        for (int i = 0; i < COUNT; i++) {
            sigaction(SIGNALS[i], &action, &old_actions[i]);
        }

        sigevent alarm{};
        alarm.sigev_signo = SIGVTALRM;
        alarm.sigev_notify = SIGEV_THREAD_ID;
        alarm._sigev_un._tid = gettid();
        timer_create(CLOCK_THREAD_CPUTIME_ID, &alarm, &timer);
    }

    ~Watchdog() {
        timer_delete(timer);
        sigaltstack(&old_stack, nullptr);
        for (int i = 0; i < COUNT; i++) {
            sigaction(SIGNALS[i], &old_actions[i], nullptr);
        }
    }

    void allow(int seconds) {
        itimerspec limit{};
        limit.it_value.tv_sec = seconds;
        timer_settime(timer, 0, &limit, nullptr);
    }
};

// Blocks alternate the order of their threads, so that a missing barrier shows either way.
static void run_grid(Watchdog& watchdog, int block_seconds) {
    bool backwards = true;
    for (blockIdx.z = 0; blockIdx.z < gridDim.z; blockIdx.z++) {
        for (blockIdx.y = 0; blockIdx.y < gridDim.y; blockIdx.y++) {
            for (blockIdx.x = 0; blockIdx.x < gridDim.x; blockIdx.x++) {
                watchdog.allow(block_seconds);
                run_block(backwards);
                backwards = !backwards;
            }
        }
    }
}

extern "C" size_t emu_shared_bytes(const char* path) {
    allow_only_library(path);
    return shared.size;
}

// Returns null, or what went wrong.
extern "C" const char* emu_launch(const Launch* launch) {
    if (!stacks.start) allocate_stacks();
    allow_only_library(launch->path);
    allowed.insert(allowed.begin(), launch->arrays, launch->arrays + launch->array_count);
    for (Dim* built_in : {&threadIdx, &blockIdx, &blockDim, &gridDim}) {
        allowed.push_back({(char*)built_in, sizeof(Dim)});
    }
    kernel = launch->entry;
    kernel_arguments = launch->arguments;
    gridDim = launch->grid;
    blockDim = launch->block;
    failure[0] = '\0';
    emu_fault_offset = 0;

    const int mode = get_floating_point_mode();
    Watchdog watchdog;
    if (sigsetjmp(end_of_launch, true) == 0) {
        if (launch->flushes_subnormals) set_floating_point_mode(mode | FLUSH_SUBNORMALS);
        run_grid(watchdog, launch->block_seconds);
    }
    set_floating_point_mode(mode);
    fflush(stdout);
    return failure[0] ? failure : nullptr;
}
