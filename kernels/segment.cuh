// What the segmentation kernels share. backends/protocol/segment.py explains these numbers.
#pragma once

constexpr int WARP = 32;
constexpr int ROWS = 8;  // blocks are WARP x ROWS threads, or one line
constexpr unsigned ALL_LANES = 0xffffffffu;
constexpr int BRIGHTEST = 4095;
constexpr int ONE = 256;
constexpr int NEUTRAL = 128;
constexpr int FIRST_HOP = 12;
constexpr int SECOND_HOP = 6;
constexpr int CLIMB = 4;
constexpr int SQUARE = 16;

__device__ inline int clamp(int value, int low, int high) { return min(max(value, low), high); }

// A thread's own pixel, where each has one.
__device__ inline int own_row() { return blockIdx.y * ROWS + threadIdx.y; }
__device__ inline int own_column() { return blockIdx.x * WARP + threadIdx.x; }
