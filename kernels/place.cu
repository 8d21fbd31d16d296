// From decoded chunks to a window's planes: a warp takes one row of one chunk. It undoes the byte
// order, Blosc's shuffle and TIFF's predictor, which stores each pixel as its step from the last.
#include "chunks.cuh"

constexpr int ROWS = 8;  // warps in a block

template <typename Pixel>
__device__ inline void place(const Byte* __restrict__ plain, const long long* __restrict__ table,
                             const int* __restrict__ shuffled, int rows, int columns,
                             bool is_swapped, bool has_steps, Pixel* out, int height, int width) {
    constexpr int BYTES = sizeof(Pixel);
    const int each = (rows + ROWS - 1) / ROWS, number = blockIdx.x / each, lane = threadIdx.x;
    const int row = blockIdx.x % each * ROWS + threadIdx.y, size = rows * columns;
    const Chunk chunk = chunk_of(table, number);
    if (row >= rows || chunk.y + row < 0 || chunk.y + row >= height) return;
    const Byte* in = plain + (long long)number * size * BYTES;
    const int block = shuffled[number] / BYTES, end = min((long long)columns, width - chunk.x);
    const long long to = (chunk.channel * height + chunk.y + row) * width + chunk.x;
    unsigned before = 0;
    for (int first = 0; first < end; first += WARP) {
        const int column = first + lane, i = row * columns + column;
        unsigned value = 0;
        if (column < end && chunk.length) {
            const int start = block ? i - i % block : i, step = block ? min(block, size - start) : 1;
#pragma unroll
            for (int k = 0; k < BYTES; ++k) {
                const unsigned byte = in[start * BYTES + k * step + i - start];
                value |= byte << 8 * (is_swapped ? BYTES - 1 - k : k);
            }
        }
        if (has_steps) {
            for (int reach = 1; reach < WARP; reach *= 2) {
                const unsigned other = __shfl_up_sync(ALL_LANES, value, reach);
                if (lane >= reach) value += other;
            }
            value += before;
            before = __shfl_sync(ALL_LANES, value, WARP - 1);
        }
        if (column < end && chunk.x + column >= 0) out[to + column] = value;
    }
}

#define PLACE(name, Pixel)                                                                     \
    extern "C" __global__ void __launch_bounds__(WARP * ROWS)                                  \
        name(const Byte* __restrict__ plain, const long long* __restrict__ table,              \
             const int* __restrict__ shuffled, int rows, int columns, bool is_swapped,         \
             bool has_steps, Pixel* out, int height, int width) {                              \
        place(plain, table, shuffled, rows, columns, is_swapped, has_steps, out, height, width); \
    }

PLACE(place_uint8, unsigned char)
PLACE(place_uint16, unsigned short)
PLACE(place_uint32, unsigned)
