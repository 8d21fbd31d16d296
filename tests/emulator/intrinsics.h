// The part of CUDA C++ that plain C++ lacks.
#pragma once
#include <math.h>

#include "fibers.h"

#define __device__
#define __host__
#define __constant__
#define __forceinline__ inline
#define __align__(n) __attribute__((aligned(n)))
constexpr int warpSize = 32;

#define EMU_VECTORS(name, T)                                                                    \
    struct alignas(2 * sizeof(T)) name##2 { T x, y; };                                          \
    struct alignas(sizeof(T) > 4 ? 16 : 4 * sizeof(T)) name##4 { T x, y, z, w; };               \
    inline name##2 make_##name##2(T x, T y) { return {x, y}; }                                  \
    inline name##4 make_##name##4(T x, T y, T z, T w) { return {x, y, z, w}; }
EMU_VECTORS(uchar, unsigned char) EMU_VECTORS(short, short) EMU_VECTORS(ushort, unsigned short)
EMU_VECTORS(int, int) EMU_VECTORS(uint, unsigned) EMU_VECTORS(float, float)
EMU_VECTORS(double, double)

template <typename T> T __ldg(const T* address) { return *address; }

// Barriers.
#define __syncthreads() ((void)emu::barrier(__COUNTER__, false))
#define __syncthreads_count(vote) emu::barrier(__COUNTER__, vote)
#define __syncthreads_or(vote) int(emu::barrier(__COUNTER__, vote) > 0)
#define __syncthreads_and(vote) int(emu::barrier(__COUNTER__, !(vote)) == 0)
inline void __threadfence() { emu::interleave(); }
inline void __threadfence_block() { emu::interleave(); }

// Warp calls.
namespace emu {
static void shuffle(Warp& warp, unsigned lanes) {
    EMU_LANES(lane, lanes) {
        const int source = warp.source[lane];
        warp.result[lane] = lanes >> source & 1 ? warp.value[source] : GARBAGE;
    }
}
static void ballot(Warp& warp, unsigned lanes) {
    unsigned votes = 0;
    EMU_LANES(lane, lanes) votes |= unsigned(warp.value[lane] != 0) << lane;
    EMU_LANES(lane, lanes) warp.result[lane] = votes;
}
static void match(Warp& warp, unsigned lanes) {
    while (lanes) {
        const uint64_t value = warp.value[__builtin_ctz(lanes)];
        unsigned peers = 0;
        EMU_LANES(lane, lanes) peers |= unsigned(warp.value[lane] == value) << lane;
        EMU_LANES(lane, peers) warp.result[lane] = peers;
        lanes &= ~peers;
    }
}
// Lanes are in groups of `width`; one that would read past its group keeps its own value.
template <typename T> auto shuffle_by(unsigned mask, T value, int offset, int width) {
    const int lane = current % 32, inside = lane % width + offset;
    const int source = inside < 0 || inside >= width ? lane : lane + offset;
    return meet<decltype(+value)>(shuffle, mask, +value, source);
}
}  // namespace emu

template <typename T> auto __shfl_sync(unsigned mask, T value, int lane, int width = 32) {
    return emu::shuffle_by(mask, value, (lane & (width - 1)) - emu::current % width, width);
}
template <typename T> auto __shfl_up_sync(unsigned mask, T value, int delta, int width = 32) {
    return emu::shuffle_by(mask, value, -delta, width);
}
template <typename T> auto __shfl_down_sync(unsigned mask, T value, int delta, int width = 32) {
    return emu::shuffle_by(mask, value, delta, width);
}
template <typename T> auto __shfl_xor_sync(unsigned mask, T value, int bits, int width = 32) {
    return emu::shuffle_by(mask, value, (emu::current ^ bits) - emu::current, width);
}
inline unsigned __ballot_sync(unsigned mask, int vote) {
    return emu::meet<unsigned>(emu::ballot, mask, vote);
}
inline int __any_sync(unsigned mask, int vote) { return __ballot_sync(mask, vote) != 0; }
inline int __all_sync(unsigned mask, int vote) { return __ballot_sync(mask, !vote) == 0; }
inline void __syncwarp(unsigned mask = ~0u) { __ballot_sync(mask, 0); }
template <typename T> unsigned __match_any_sync(unsigned mask, T value) {
    return emu::meet<unsigned>(emu::match, mask, +value);
}
// CUDA promises no more than this: lanes need not be converged.
inline unsigned __activemask() { return 1u << emu::current % 32; }

#define EMU_REDUCE(name, T, combined)                                                \
    inline T __reduce_##name##_sync(unsigned mask, T value) {                        \
        return emu::meet<T>([](emu::Warp& warp, unsigned lanes) {                    \
            T a = warp.value[__builtin_ctz(lanes)], b;                               \
            EMU_LANES(lane, lanes & (lanes - 1)) b = warp.value[lane], a = combined; \
            EMU_LANES(lane, lanes) warp.result[lane] = a;                            \
        }, mask, value);                                                             \
    }
EMU_REDUCE(add, int, unsigned(a) + b) EMU_REDUCE(add, unsigned, a + b)
EMU_REDUCE(min, int, a < b ? a : b) EMU_REDUCE(min, unsigned, a < b ? a : b)
EMU_REDUCE(max, int, a > b ? a : b) EMU_REDUCE(max, unsigned, a > b ? a : b)

// Atomics, for just the types that CUDA has them for.
#define EMU_ATOMIC(name, T, updated)           \
    inline T atomic##name(T* address, T b) {   \
        emu::interleave();                     \
        const T a = *address;                  \
        *address = updated;                    \
        return a;                              \
    }
#define EMU_INTEGER_ATOMICS(T)                                                     \
    EMU_ATOMIC(Add, T, 0ull + a + b)    EMU_ATOMIC(Exch, T, b)                     \
    EMU_ATOMIC(Min, T, a < b ? a : b) EMU_ATOMIC(Max, T, a > b ? a : b)            \
    EMU_ATOMIC(Or, T, a | b) EMU_ATOMIC(And, T, a & b)                             \
    inline T atomicCAS(T* address, T expected, T b) {                              \
        emu::interleave();                                                         \
        const T a = *address;                                                      \
        if (a == expected) *address = b;                                           \
        return a;                                                                  \
    }
EMU_INTEGER_ATOMICS(int) EMU_INTEGER_ATOMICS(unsigned) EMU_INTEGER_ATOMICS(unsigned long long)
EMU_ATOMIC(Min, long long, a < b ? a : b) EMU_ATOMIC(Max, long long, a > b ? a : b)
EMU_ATOMIC(Add, float, a + b) EMU_ATOMIC(Add, double, a + b)

// Bits.
inline int __popc(unsigned x) { return __builtin_popcount(x); }
inline int __popcll(unsigned long long x) { return __builtin_popcountll(x); }
inline int __clz(int x) { return x ? __builtin_clz(x) : 32; }
inline int __clzll(long long x) { return x ? __builtin_clzll(x) : 64; }
inline unsigned __brev(unsigned x) {
    unsigned reversed = 0;
    for (int bit = 0; bit < 32; ++bit) reversed |= (x >> bit & 1) << (31 - bit);
    return reversed;
}
inline unsigned __funnelshift_r(unsigned low, unsigned high, unsigned shift) {
    return (uint64_t(high) << 32 | low) >> (shift & 31);
}
inline int __ffs(int x) { return __builtin_ffs(x); }
inline int __ffsll(long long x) { return __builtin_ffsll(x); }
inline unsigned __umulhi(unsigned a, unsigned b) { return uint64_t(a) * b >> 32; }
inline int __dp4a(int a, int b, int sum) {
    for (int k = 0; k < 32; k += 8) sum += int8_t(a >> k) * int8_t(b >> k);
    return sum;
}
inline int __float_as_int(float x) { return __builtin_bit_cast(int, x); }
inline float __int_as_float(int x) { return __builtin_bit_cast(float, x); }
inline long long __double_as_longlong(double x) { return __builtin_bit_cast(long long, x); }
inline double __longlong_as_double(long long x) { return __builtin_bit_cast(double, x); }

// Arithmetic.
template <typename A, typename B> auto min(A a, B b) -> decltype(a + b) {
    if constexpr (std::is_floating_point_v<decltype(a + b)>) return fmin(a, b);
    else return a < b ? a : b;
}
template <typename A, typename B> auto max(A a, B b) -> decltype(a + b) {
    if constexpr (std::is_floating_point_v<decltype(a + b)>) return fmax(a, b);
    else return a > b ? a : b;
}
inline float rsqrtf(float x) { return 1 / sqrtf(x); }
inline double rsqrt(double x) { return 1 / sqrt(x); }
inline float __fadd_rn(float a, float b) { return a + b; }
inline float __fmul_rn(float a, float b) { return a * b; }
inline double __dadd_rn(double a, double b) { return a + b; }
inline double __dsub_rn(double a, double b) { return a - b; }
inline double __dmul_rn(double a, double b) { return a * b; }
