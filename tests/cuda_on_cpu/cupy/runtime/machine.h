// What differs between CPUs: switching stacks, flushing subnormals, and the type of a float16.
#pragma once

// Pushes the registers that a call must keep, leaves the stack's pointer in `from`, and resumes
// the stack `to`. A new stack starts with SAVED_WORDS words, of which RETURN_WORD is where to go.
extern "C" void emu_switch(void** from, void* to);

#if defined(__x86_64__)
asm(R"(
    .text
emu_switch:
    .irp r,rbp,rbx,r12,r13,r14,r15
    push %\r
    .endr
    mov %rsp,(%rdi)
    mov %rsi,%rsp
    .irp r,r15,r14,r13,r12,rbx,rbp
    pop %\r
    .endr
    pop %rax
    jmp *%rax
)");
constexpr int SAVED_WORDS = 8;
constexpr int RETURN_WORD = 6;
constexpr int FLUSH_SUBNORMALS = 0x8040;
using Half = _Float16;
#define get_floating_point_mode __builtin_ia32_stmxcsr
#define set_floating_point_mode __builtin_ia32_ldmxcsr

#elif defined(__aarch64__)
asm(R"(
    .text
emu_switch:
    sub sp,sp,160
    mov x2,sp
    str x2,[x0]
    .irp r,x30,x29,x28,x27,x26,x25,x24,x23,x22,x21,x20,x19,d8,d9,d10,d11,d12,d13,d14,d15
    str \r,[x2],8
    .endr
    .irp r,x30,x29,x28,x27,x26,x25,x24,x23,x22,x21,x20,x19,d8,d9,d10,d11,d12,d13,d14,d15
    ldr \r,[x1],8
    .endr
    mov sp,x1
    ret
)");
constexpr int SAVED_WORDS = 20;
constexpr int RETURN_WORD = 0;
constexpr int FLUSH_SUBNORMALS = 1 << 24;
using Half = __fp16;
#define get_floating_point_mode __builtin_aarch64_get_fpcr
#define set_floating_point_mode __builtin_aarch64_set_fpcr

#else
#error "The stand-in runs on x86-64 and AArch64 only."
#endif
