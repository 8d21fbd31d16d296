// Runs a CUDA grid on one CPU thread: blocks one after another, a fiber for each CUDA thread.
// Blocks and threads take their turns in a seeded random order, so code that leans on an order
// that CUDA does not promise gives wrong answers here.
#pragma once
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <type_traits>

struct uint3 { unsigned x, y, z; };
static uint3 threadIdx, blockIdx, blockDim, gridDim;

namespace emu {

constexpr int MAX_THREADS = 1024;
constexpr size_t STACK = 64 * 1024 + 448;  // the odd size spreads stacks over the cache's sets
constexpr uint64_t GARBAGE = 0x7bad7bad7bad7bad;

#ifdef __x86_64__
// Ten times as fast as swapcontext, which makes a system call.
typedef void* Context;
extern "C" void emu_jump(Context* from, Context* to);
asm(R"(.text
.type emu_jump, @function
emu_jump:
    push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15
    mov %rsp, (%rdi); mov (%rsi), %rsp
    pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp
    ret)");
static void prepare(Context* context, char* stack, void (*entry)()) {
    void** top = (void**)(stack + STACK) - 2;
    top[0] = (void*)entry, top[1] = nullptr;
    *context = top - 6;
}
#else
}  // namespace emu
#include <ucontext.h>
namespace emu {
typedef ucontext_t Context;
static void emu_jump(Context* from, Context* to) { swapcontext(from, to); }
static void prepare(Context* context, char* stack, void (*entry)()) {
    getcontext(context);
    context->uc_stack = {stack, 0, STACK};
    makecontext(context, entry, 0);
}
#endif

struct Warp;
typedef void (*Collective)(Warp&, unsigned lanes);  // fills `result` for these lanes
struct Warp {
    unsigned alive, waiting, mask[32];
    int source[32];
    uint64_t value[32], result[32];
    Collective collective[32];
};
struct Thread { Context context; uint3 index; bool started; };

static Context host;
static Thread threads[MAX_THREADS];
static Warp warps[MAX_THREADS / 32];
static char* stacks;
static int ready[MAX_THREADS], ready_count, block_size, current, exited;
static int at_barrier, barrier_site, barrier_votes, barrier_result;
static uint64_t random_state, block_serial;
static const char* fault;
static void (*body)(void**);
static void** arguments;

static unsigned random_below(unsigned limit) {
    random_state = random_state * 6364136223846793005u + 1442695040888963407u;
    return (random_state >> 32) * limit >> 32;
}

static void stop(const char* why) {
    fault = why;
    emu_jump(&threads[current].context, &host);
}

static int take_ready() {
    const int slot = random_below(ready_count), thread = ready[slot];
    ready[slot] = ready[--ready_count];
    return thread;
}

static void run_threads();

static void switch_to(Context* from, int thread) {
    Thread& next = threads[current = thread];
    threadIdx = next.index;
    if (!next.started) prepare(&next.context, stacks + thread * STACK, run_threads);
    next.started = true;
    emu_jump(from, &next.context);
}

// Let other threads run until this one is ready again and is drawn.
static void wait() {
    if (!ready_count) stop("threads wait for each other at different barriers or warp calls");
    const int next = take_ready();
    if (next != current) switch_to(&threads[current].context, next);
}

// A point where a race could bite. Only the sanitizer's build pays for a switch there.
static inline void interleave() {
#ifdef __SANITIZE_ADDRESS__
    ready[ready_count++] = current;
    wait();
#endif
}

#define EMU_LANES(lane, lanes) \
    for (unsigned left = (lanes), lane; left && (lane = __builtin_ctz(left), 1); left &= left - 1)

// Complete the call that `lane` waits in, if all the living lanes of its mask have made it too.
static void settle(int warp_number, int lane) {
    Warp& warp = warps[warp_number];
    const unsigned lanes = warp.mask[lane] & warp.alive;
    if (lanes & ~warp.waiting) return;
    EMU_LANES(other, lanes)
        if (warp.mask[other] != warp.mask[lane] || warp.collective[other] != warp.collective[lane])
            return;
    warp.collective[lane](warp, lanes);
    warp.waiting &= ~lanes;
    EMU_LANES(other, lanes) ready[ready_count++] = warp_number * 32 + other;
}

template <typename Result, typename T>
static Result meet(Collective collective, unsigned mask, T value, int source = 0) {
    static_assert(sizeof(T) == 4 || sizeof(T) == 8);
    const int lane = current % 32;
    Warp& warp = warps[current / 32];
    if (!(mask >> lane & 1)) stop("a lane is missing from the mask of its own warp call");
    warp.value[lane] = 0;
    memcpy(&warp.value[lane], &value, sizeof value);
    warp.mask[lane] = mask, warp.source[lane] = source, warp.collective[lane] = collective;
    warp.waiting |= 1u << lane;
    settle(current / 32, lane);
    wait();
    Result result;
    memcpy(&result, &warp.result[lane], sizeof result);
    return result;
}

// Returns how many threads of the block voted yes.
static int barrier(int site, bool vote) {
    if (exited) stop("some threads of a block left without reaching its barrier");
    if (at_barrier && site != barrier_site) stop("threads of a block are at different barriers");
    barrier_site = site, barrier_votes += vote;
    if (++at_barrier == block_size) {
        barrier_result = barrier_votes, at_barrier = barrier_votes = 0;
        while (ready_count < block_size) ready[ready_count] = ready_count, ++ready_count;
    }
    wait();
    return barrier_result;
}

// A fiber's life. It takes over threads that have not begun, which saves most switches.
static void run_threads() {
    for (;;) {
        body(arguments);
        if (at_barrier) stop("some threads of a block left without reaching its barrier");
        if (++exited == block_size) stop(nullptr);
        Warp& warp = warps[current / 32];
        warp.alive &= ~(1u << current % 32);
        EMU_LANES(lane, warp.waiting) if (warp.waiting >> lane & 1) settle(current / 32, lane);
        if (!ready_count) stop("threads wait for each other at different barriers or warp calls");
        const int next = take_ready();
        if (threads[next].started) switch_to(&threads[current].context, next);
        threads[current = next].started = true;
        threadIdx = threads[next].index;
    }
}

// Shared memory starts each block as garbage, as it does on a device.
static void soil(uint64_t& serial, const volatile void* memory, size_t size) {
    if (serial != block_serial) memset((void*)memory, 0x7b, size);
    serial = block_serial;
}

static uint3 unravel(unsigned index, uint3 shape) {
    return {index % shape.x, index / shape.x % shape.y, index / shape.x / shape.y};
}

extern "C" __attribute__((weak)) void __asan_unpoison_memory_region(const volatile void*, size_t);

static const char* run_grid(void (*kernel)(void**), void** values, const uint3* shapes, int seed) {
    if (!stacks) stacks = (char*)aligned_alloc(64, MAX_THREADS * STACK);
    body = kernel, arguments = values, gridDim = shapes[0], blockDim = shapes[1];
    block_size = blockDim.x * blockDim.y * blockDim.z, random_state = seed, fault = nullptr;
    const unsigned blocks = gridDim.x * gridDim.y * gridDim.z;
    const uint64_t first = random_below(blocks), stride = 4294967291u;  // a prime: visits all
    for (int i = 0; i < block_size; ++i) threads[i].index = unravel(i, blockDim);
    for (unsigned turn = 0; turn < blocks && !fault; ++turn) {
        blockIdx = unravel((first + turn * stride) % blocks, gridDim);
        ++block_serial, exited = at_barrier = barrier_votes = 0, ready_count = block_size;
        for (int i = 0; i < block_size; i += 32) warps[i / 32].alive = warps[i / 32].waiting = 0;
        for (int i = 0; i < block_size; ++i) {
            ready[i] = i, threads[i].started = false, warps[i / 32].alive |= 1u << i % 32;
            // Fibers never return, so the marks round their last frames are still there.
            if (__asan_unpoison_memory_region)
                __asan_unpoison_memory_region(stacks + (i + 1) * STACK - 8192, 8192);
        }
        switch_to(&host, take_ready());
    }
    return fault;
}

// A parameter's type, for the launcher to check: "u2" by value, "u2*" written, "u2&" only read.
template <typename T>
static void describe(char* text) {
    using Pointee = std::remove_pointer_t<T>;
    using V = std::conditional_t<std::is_void_v<Pointee>, uint3, std::remove_cv_t<Pointee>>;
    const char kind = std::is_same_v<V, bool> ? 'b' : std::is_floating_point_v<V> ? 'f'
                    : std::is_signed_v<V> ? 'i' : std::is_unsigned_v<V> ? 'u' : 'V';
    const char* use = !std::is_pointer_v<T> ? "" : std::is_const_v<Pointee> ? "&" : "*";
    sprintf(text + strlen(text), "%c%zu%s ", kind, sizeof(V), use);
}

template <typename... T>
static void signature(void (*)(T...), char* text) { (describe<T>(text), ...); }

template <typename... T>
static void call(void (*kernel)(T...), void** values) {
    struct Ordered { Ordered(void (*f)(T...), T... a) { f(a...); } };
    Ordered{kernel, *(T*)*values++...};
}

}  // namespace emu
