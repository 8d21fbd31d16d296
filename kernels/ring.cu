// Drawing nuclei at the slide's resolution, and growing a ring round each.

#include "segment.cuh"

constexpr int ROWS = 8;  // blocks are WARP x ROWS threads, but for `nearest_in_row`
constexpr int TURN = 256;
constexpr int LABEL_BITS = 26;
constexpr unsigned LABEL = (1u << LABEL_BITS) - 1;
constexpr int DEEPEST = (1 << (32 - LABEL_BITS)) - 1;
constexpr int FAR = 127;  // further than any ring is wide
constexpr int RUN = 256;  // pixels of a row for a block of `nearest_in_row`

// A warp draws a shape. The claims' maximum does not depend on their order. `out` starts as zeros.
extern "C" __global__ void draw(const int* __restrict__ shapes, int count,
                                const int* __restrict__ polar, int polar_width,
                                const int* __restrict__ directions, int top, int left, int step,
                                unsigned* out, int height, int width) {
    constexpr int SECTOR = TURN / RAYS;
    const int lane = threadIdx.x, index = blockIdx.x * ROWS + threadIdx.y;
    if (index >= count) return;
    const int* shape = shapes + (long long)index * (2 + RAYS);
    if (shape[0] == 0) return;
    const int y = ((long long)(shape[0] + ONE / 2) * step >> 8) - top;
    const int x = ((long long)(shape[1] + ONE / 2) * step >> 8) - left;
    const int tip_y = (shape[2 + lane] * step * directions[2 * lane] + (1 << 15)) >> 16;
    const int tip_x = (shape[2 + lane] * step * directions[2 * lane + 1] + (1 << 15)) >> 16;
    const int up = max(group_min(tip_y, WARP), -y), back = max(group_min(tip_x, WARP), -x);
    const int rows = min(group_max(tip_y, WARP) + 1, height - y) - up;
    const int columns = min(group_max(tip_x, WARP) + 1, width - x) - back;
    if (rows <= 0 || columns <= 0) return;

    for (int i = lane; i < rows * columns; i += WARP) {
        const int dy = up + i / columns, dx = back + i % columns;
        const int entry = polar[abs(dy) * polar_width + abs(dx)];
        int angle = dx >= 0 ? entry & 255 : TURN / 2 - (entry & 255);
        if (dy < 0) angle = TURN - angle;
        const int ray = angle / SECTOR, part = angle % SECTOR;
        const int first = shape[2 + ray % RAYS], second = shape[2 + (ray + 1) % RAYS];
        const int radius = (first * (SECTOR - part) + second * part) * step / (16 * SECTOR);
        const int depth = radius - (entry >> 8);
        if (depth >= 0)
            atomicMax(out + (long long)(y + dy) * width + x + dx,
                      (unsigned)min(depth >> 2, DEEPEST) << LABEL_BITS | (index + 1));
    }
}

// Clears each pixel that has no neighbour of its own label, but for the outermost.
extern "C" __global__ void clear_strays(const unsigned* __restrict__ labels, int height, int width,
                                        unsigned* out) {
    const int y = blockIdx.y * ROWS + threadIdx.y, x = blockIdx.x * WARP + threadIdx.x;
    if (y >= height || x >= width) return;
    const unsigned* own = labels + (long long)y * width + x;
    auto differs = [=](int offset) { return ((own[0] ^ own[offset]) & LABEL) != 0; };
    const bool inner = y > 0 && x > 0 && y < height - 1 && x < width - 1;
    const bool stray = *own && inner && differs(-1) && differs(1) && differs(-width) && differs(width);
    out[own - labels] = stray ? 0 : *own;
}

// For the `rows` rows from `top`: the way to the nearest nucleus pixel in the same column, or FAR.
extern "C" __global__ void nearest_in_column(const unsigned* __restrict__ nuclei, int height,
                                             int width, int top, int rows, int ring,
                                             signed char* gaps) {
    const int row = blockIdx.y * ROWS + threadIdx.y, x = blockIdx.x * WARP + threadIdx.x;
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
        if (best < beyond) label = nuclei[(long long)y * width + x] & LABEL;
        codes[(long long)row * columns + column] = 2 * label + (best >> 16 == 0);
    }
    // One lane speaks for each run of a label.
    const unsigned previous = __shfl_up_sync(ALL_LANES, label, 1);
    if (label && (thread % WARP == 0 || previous != label)) atomicMax(present + label, 1);
}

// `ranks` is the running sum of `present`.
extern "C" __global__ void renumber(unsigned* codes, long long size, const int* __restrict__ ranks) {
    const long long i = (long long)blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= size) return;
    const unsigned code = codes[i];
    if (code) codes[i] = 2 * ranks[code >> 1] + (code & 1);
}
