// What the decoders share. They take many compressed chunks of an image in one launch.
//
// A decoder trusts nothing that it reads: it checks every bound, and on any doubt it only sets
// `failed`. The host then decodes those chunks again, and says what is wrong with them.
#pragma once

typedef unsigned char Byte;
constexpr int WARP = 32;
constexpr unsigned ALL_LANES = 0xffffffffu;
constexpr int LONGEST_CHUNK = 1 << 27;  // bytes, so that an int can count the bits

// A row of the table of chunks, as `io/images/packed.py` makes it.
struct Chunk {
    long long start, length;  // of its compressed bytes; a length of 0 means a blank chunk
    long long needed;         // decoded bytes: the last strip of an image may be short
    long long channel, y, x;  // where it goes; it may begin above or left of the window
};

__device__ inline Chunk chunk_of(const long long* table, int number) {
    const long long* row = table + 6LL * number;
    return {row[0], row[1], row[2], row[3], row[4], row[5]};
}

// By all threads of a block: `total` plus the values of the threads before this one. Then `total`
// has grown by all the values. `of_warps` is shared memory with a place for each warp.
__device__ inline int sum_before(int value, int& total, int* of_warps) {
    const int lane = threadIdx.x % WARP, own_warp = threadIdx.x / WARP;
    int upto = value;
    for (int step = 1; step < WARP; step *= 2) {
        const int other = __shfl_up_sync(ALL_LANES, upto, step);
        if (lane >= step) upto += other;
    }
    if (lane == WARP - 1) of_warps[own_warp] = upto;
    __syncthreads();
    int before = total + upto - value;
    for (int warp = 0; warp < int(blockDim.x) / WARP; ++warp) {
        if (warp < own_warp) before += of_warps[warp];
        total += of_warps[warp];
    }
    __syncthreads();
    return before;
}
