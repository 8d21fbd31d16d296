// What the segmentation kernels share. backends/protocol/segment.py explains these numbers.
#pragma once

constexpr int WARP = 32;
constexpr unsigned ALL_LANES = 0xffffffffu;
constexpr int BRIGHTEST = 32767;
constexpr int DEBRIS = BRIGHTEST * 2 / 3;
constexpr int ONE = 256;
constexpr int RAYS = 32;  // one for each lane of a warp

__device__ inline int clamp(int value, int low, int high) { return min(max(value, low), high); }

// A working image. Reads beyond it give the nearest pixel of its dark rim.
template <typename Value>
struct Plane {
    const Value* __restrict__ pixels;
    int height, width;

    __device__ int at(int y, int x) const { return pixels[(long long)y * width + x]; }

    // These two take fixed-point places.
    __device__ int nearest(int y, int x) const {
        return at(clamp((y + ONE / 2) >> 8, 0, height - 1),
                  clamp((x + ONE / 2) >> 8, 0, width - 1));
    }

    __device__ int between(int y, int x) const {
        y = clamp(y, 0, (height - 1) * ONE - 1);
        x = clamp(x, 0, (width - 1) * ONE - 1);
        const int row = y >> 8, column = x >> 8, down = y & 255, right = x & 255;
        const int upper = at(row, column) * (ONE - right) + at(row, column + 1) * right;
        const int lower = at(row + 1, column) * (ONE - right) + at(row + 1, column + 1) * right;
        return (upper * (ONE - down) + lower * down) >> 16;
    }
};

using Image = Plane<unsigned short>;

// Over each aligned group of `lanes` lanes; all of them get the result.
template <typename Value>
__device__ inline Value group_sum(Value value, int lanes) {
    for (int step = 1; step < lanes; step *= 2) value += __shfl_xor_sync(ALL_LANES, value, step);
    return value;
}

__device__ inline int group_max(int value, int lanes) {
    for (int step = 1; step < lanes; step *= 2)
        value = max(value, __shfl_xor_sync(ALL_LANES, value, step));
    return value;
}

__device__ inline int group_min(int value, int lanes) { return -group_max(-value, lanes); }
