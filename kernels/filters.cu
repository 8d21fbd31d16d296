// The working image and its blurs. Blocks are WARP x ROWS threads, and a warp walks along a row.

#include "segment.cuh"

constexpr int ROWS = 8;
constexpr int TAP_BITS = 12;
constexpr int RADIUS = 8;   // of the widest blur
constexpr int TILE_H = 32;  // a block blurs this many rows
constexpr int TILE_W = 64;

// `top` and `left` say where the pixels begin in the area that `out` covers.
template <typename Value>
__device__ inline void shrink(const Value* __restrict__ pixels, int rows, int columns, int top,
                              int left, int step, float floor, float gain, float ceiling,
                              unsigned short* out, int height, int width) {
    const int y = blockIdx.y * ROWS + threadIdx.y, x = blockIdx.x * WARP + threadIdx.x;
    if (y >= height || x >= width) return;
    const int row_end = min((y + 1) * step - top, rows);
    const int column_end = min((x + 1) * step - left, columns);
    const float limit = (ceiling - floor) * gain;
    int total = 0;
    for (int row = max(y * step - top, 0); row < row_end; ++row) {
        for (int column = max(x * step - left, 0); column < column_end; ++column) {
            float value = ((float)pixels[(long long)row * columns + column] - floor) * gain;
            value = value > 0.0f ? value : 0.0f;  // NaN too
            total += value < limit && value < (float)BRIGHTEST ? (int)value : BRIGHTEST;
        }
    }
    out[(long long)y * width + x] = total / (step * step);
}

extern "C" __global__ void shrink_uint16(const unsigned short* pixels, int rows, int columns,
                                         int top, int left, int step, float floor, float gain,
                                         float ceiling, unsigned short* out, int height,
                                         int width) {
    shrink(pixels, rows, columns, top, left, step, floor, gain, ceiling, out, height, width);
}

extern "C" __global__ void shrink_float32(const float* pixels, int rows, int columns, int top,
                                          int left, int step, float floor, float gain,
                                          float ceiling, unsigned short* out, int height,
                                          int width) {
    shrink(pixels, rows, columns, top, left, step, floor, gain, ceiling, out, height, width);
}

extern "C" __global__ void despeckle(const unsigned short* pixels, int height, int width,
                                     const int* directions, int radius, unsigned short* out) {
    const int y = blockIdx.y * ROWS + threadIdx.y, x = blockIdx.x * WARP + threadIdx.x;
    if (y >= height || x >= width) return;
    const Image image{pixels, height, width};
    int value = image.at(y, x), brightest = 0;
    for (int dy = -ONE; dy <= ONE; dy += ONE)
        for (int dx = -ONE; dx <= ONE; dx += ONE)
            brightest = max(brightest, image.nearest(y * ONE + dy, x * ONE + dx));
    for (int ray = 0; ray < RAYS / 2 && brightest >= DEBRIS; ray += RAYS / 8) {
        const int dy = radius * directions[2 * ray], dx = radius * directions[2 * ray + 1];
        value = min(value, max(image.nearest(y * ONE + dy, x * ONE + dx),
                               image.nearest(y * ONE - dy, x * ONE - dx)));
    }
    out[(long long)y * width + x] = value;
}

// One output of the filter, from the pixel at `middle` and those `stride` apart on either side.
__device__ inline int filter(const unsigned short* middle, int stride, const int* taps,
                             int radius) {
    int sum = taps[0] * middle[0] + (1 << (TAP_BITS - 1));
    for (int k = 1; k <= radius; ++k) sum += taps[k] * (middle[-k * stride] + middle[k * stride]);
    return sum >> TAP_BITS;
}

// Both passes in shared memory, so each pixel is read from and written to the card's memory once.
extern "C" __global__ void blur(const unsigned short* __restrict__ pixels, int height, int width,
                                const int* __restrict__ all_taps, int radius, unsigned short* out) {
    constexpr int PITCH = TILE_W + 2 * RADIUS;
    __shared__ unsigned short source[(TILE_H + 2 * RADIUS) * PITCH], halfway[TILE_H * PITCH];
    __shared__ int taps[RADIUS + 1];
    const int top = blockIdx.y * TILE_H, left = blockIdx.x * TILE_W, lane = threadIdx.x;
    const int across = TILE_W + 2 * radius;

    if (threadIdx.y == 0 && lane <= radius) taps[lane] = all_taps[lane];
    for (int row = threadIdx.y; row < TILE_H + 2 * radius; row += ROWS) {
        for (int column = lane; column < across; column += WARP) {
            const int y = top + row - radius, x = left + column - radius;
            const bool inside = y >= 0 && y < height && x >= 0 && x < width;
            source[row * PITCH + column] = inside ? pixels[(long long)y * width + x] : 0;
        }
    }
    __syncthreads();
    for (int row = threadIdx.y; row < TILE_H; row += ROWS)
        for (int column = lane; column < across; column += WARP)
            halfway[row * PITCH + column] =
                filter(source + (row + radius) * PITCH + column, PITCH, taps, radius);
    __syncthreads();
    for (int row = threadIdx.y; row < TILE_H && top + row < height; row += ROWS)
        for (int column = lane; column < TILE_W && left + column < width; column += WARP)
            out[(long long)(top + row) * width + left + column] =
                filter(halfway + row * PITCH + column + radius, 1, taps, radius);
}
