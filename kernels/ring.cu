// Growing a ring round each nucleus.

#include "segment.cuh"

constexpr int FAR = 127;  // further than any ring is wide
constexpr int RUN = 256;  // pixels of a row for a block of `nearest_in_row`

// For the `rows` rows from `top`: the way to the nearest nucleus pixel in the same column, or FAR.
extern "C" __global__ void nearest_in_column(const unsigned* __restrict__ nuclei, int height,
                                             int width, int top, int rows, int ring,
                                             signed char* gaps) {
    const int row = own_row(), x = own_column();
    if (row >= rows || x >= width) return;
    const int y = top + row;
    int gap = FAR;
    for (int k = 0; k <= ring && gap == FAR; ++k) {
        if (y >= k && nuclei[(long long)(y - k) * width + x]) gap = -k;
        else if (y + k < height && nuclei[(long long)(y + k) * width + x]) gap = k;
    }
    gaps[(long long)row * width + x] = gap;
}

// The nearest among the columns. A candidate is distance^2 << 16 | (128 + dx) << 8 | (128 + dy),
// so the least is the nearest, and ties go left. `present` starts as zeros.
extern "C" __global__ void nearest_in_row(const unsigned* __restrict__ nuclei,
                                          const signed char* __restrict__ gaps, int width, int top,
                                          int left, int columns, int ring, unsigned* codes,
                                          int* present) {
    __shared__ int offers[RUN + 2 * FAR];
    const int row = blockIdx.x, first = blockIdx.y * RUN, thread = threadIdx.x;
    for (int i = thread; i < RUN + 2 * ring; i += RUN) {
        const int x = left + first + i - ring;
        const int gap = x >= 0 && x < width ? gaps[(long long)row * width + x] : FAR;
        offers[i] = (gap * gap << 16) + 128 + gap;
    }
    __syncthreads();
    const int column = first + thread, beyond = (ring * ring + 1) << 16;
    int best = beyond;
    for (int dx = -ring; dx <= ring; ++dx)
        best = min(best, offers[thread + ring + dx] + (dx * dx << 16) + ((128 + dx) << 8));
    unsigned label = 0;
    if (column < columns) {
        const int y = top + row + (best & 255) - 128, x = left + column + (best >> 8 & 255) - 128;
        if (best < beyond) label = nuclei[(long long)y * width + x];
        codes[(long long)row * columns + column] = 2 * label + (best >> 16 == 0);
    }
    // One lane speaks for each run of a label.
    const unsigned previous = __shfl_up_sync(ALL_LANES, label, 1);
    if (label && (thread % WARP == 0 || previous != label)) atomicMax(present + label, 1);
}

// `ranks` is the running sum of `present`.
extern "C" __global__ void renumber(unsigned* codes, long long size,
                                    const int* __restrict__ ranks) {
    const long long i = (long long)blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= size) return;
    const unsigned code = codes[i];
    if (code) codes[i] = 2 * ranks[code >> 1] + (code & 1);
}
