// Drawing nuclei at the slide's resolution, and growing a ring round each.

#include "segment.cuh"

constexpr int ROWS = 8;  // blocks are WARP x ROWS threads, or one line
constexpr int TURN = 256;
constexpr int GOLDEN = 158;
constexpr int LABEL_BITS = 26;
constexpr unsigned LABEL = (1u << LABEL_BITS) - 1;
constexpr int FAR = 127;  // further than any ring is wide
constexpr int RUN = 256;  // pixels of a row for a block of `nearest_in_row`

// Where a shape's middle is in the image that it is drawn on, and the part that it can cover.
struct Box {
    int y, x, y0, y1, x0, x1;
};

// A warp draws a shape. The claims' maximum does not depend on their order. `boxes` and `out`
// start as zeros.
extern "C" __global__ void draw(const int* __restrict__ shapes, int count,
                                const int* __restrict__ polar, int polar_width,
                                const int* __restrict__ directions, int top, int left, int step,
                                int* boxes, unsigned* out, int height, int width) {
    constexpr int SECTOR = TURN / RAYS;
    const int lane = threadIdx.x, index = blockIdx.x * ROWS + threadIdx.y;
    if (index >= count) return;
    const int* shape = shapes + (long long)index * (2 + RAYS);
    if (shape[0] == 0) return;
    const int y = ((long long)(shape[0] + ONE / 2) * step >> 8) - top;
    const int x = ((long long)(shape[1] + ONE / 2) * step >> 8) - left;
    const int tip_y = y + ((shape[2 + lane] * step * directions[2 * lane] + (1 << 15)) >> 16);
    const int tip_x = x + ((shape[2 + lane] * step * directions[2 * lane + 1] + (1 << 15)) >> 16);
    const Box box{y, x, max(group_min(tip_y, WARP), 0), min(group_max(tip_y, WARP) + 1, height),
                  max(group_min(tip_x, WARP), 0), min(group_max(tip_x, WARP) + 1, width)};
    const int rows = box.y1 - box.y0, columns = box.x1 - box.x0;
    if (rows <= 0 || columns <= 0) return;
    if (lane == 0) reinterpret_cast<Box*>(boxes)[index] = box;

    for (int i = lane; i < rows * columns; i += WARP) {
        const int dy = box.y0 - y + i / columns, dx = box.x0 - x + i % columns;
        const int entry = polar[abs(dy) * polar_width + abs(dx)];
        int angle = dx >= 0 ? entry & 255 : TURN / 2 - (entry & 255);
        if (dy < 0) angle = TURN - angle;
        const int ray = angle / SECTOR, part = angle % SECTOR;
        const int first = shape[2 + ray % RAYS], second = shape[2 + (ray + 1) % RAYS];
        const int radius = (first * (SECTOR - part) + second * part) * step / (16 * SECTOR);
        if (radius >= (entry >> 8 & 0xffff))
            atomicMax(out + (long long)(y + dy) * width + x + dx,
                      (unsigned)(entry >> 24) << LABEL_BITS | (index + 1));
    }
}

// A thread works outwards through one quadrant of a shape. It clears only that shape's pixels, and
// on the axes it comes to the same verdict as its neighbour, so the order does not matter.
extern "C" __global__ void prune(const int* __restrict__ boxes, int count, unsigned* out,
                                 int width) {
    const int thread = blockIdx.x * blockDim.x + threadIdx.x, index = thread / 4;
    if (index >= count) return;
    const Box box = reinterpret_cast<const Box*>(boxes)[index];
    if (box.y0 == box.y1) return;
    const int y = clamp(box.y, box.y0, box.y1 - 1), x = clamp(box.x, box.x0, box.x1 - 1);
    const int down = (thread & 2) - 1, right = 2 * (thread & 1) - 1;
    const int rows = down > 0 ? box.y1 - y : y - box.y0 + 1;
    const int columns = right > 0 ? box.x1 - x : x - box.x0 + 1;
    const unsigned label = index + 1;
    for (int dy = 0; dy < rows; ++dy) {
        unsigned* pixel = out + (long long)(y + down * dy) * width + x;
        bool linked = true;
        for (int dx = 0; dx < columns; ++dx, pixel += right) {
            const bool own = (*pixel & LABEL) == label;
            const bool sideways = dx * 256 > ((dy + dx) * GOLDEN & 255) * (dy + dx);
            if (!sideways) linked = dy == 0 || (pixel[-down * width] & LABEL) == label;
            linked = linked && own;
            if (own && !linked) *pixel = 0;
        }
    }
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
extern "C" __global__ void renumber(unsigned* codes, long long size,
                                    const int* __restrict__ ranks) {
    const long long i = (long long)blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= size) return;
    const unsigned code = codes[i];
    if (code) codes[i] = 2 * ranks[code >> 1] + (code & 1);
}
