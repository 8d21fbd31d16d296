// The watershed by steepest ascent. A move is 4 * (dy + 1) + (dx + 1), in one byte.

#include "segment.cuh"

constexpr int TILE = 32;
constexpr int STAY = 5;  // the move of a peak, and of a pixel with no votes

__device__ inline int blurred(const int* first, int stride) {
    return first[0] + first[4 * stride] + 4 * (first[stride] + first[3 * stride]) +
           6 * first[2 * stride];
}

// Blurs a tile's votes in shared memory. Each pixel then points at the highest of nine.
extern "C" __global__ void point_uphill(const int* __restrict__ votes, int height, int width,
                                        const bool* __restrict__ tissue, int least,
                                        unsigned char* moves, bool* peaks) {
    constexpr int SIDE = TILE + 2, PITCH = SIDE + 4;
    __shared__ int source[PITCH * PITCH], halfway[SIDE * PITCH], smooth[SIDE * SIDE];
    const int top = blockIdx.y * TILE, left = blockIdx.x * TILE;
    const int thread = threadIdx.y * WARP + threadIdx.x;
    auto inside = [=](int y, int x) { return y >= 0 && y < height && x >= 0 && x < width; };

    for (int i = thread; i < PITCH * PITCH; i += WARP * ROWS) {
        const int y = top + i / PITCH - 3, x = left + i % PITCH - 3;
        source[i] = inside(y, x) ? votes[(long long)y * width + x] : 0;
    }
    __syncthreads();
    for (int i = thread; i < SIDE * PITCH; i += WARP * ROWS) halfway[i] = blurred(source + i, PITCH);
    __syncthreads();
    for (int i = thread; i < SIDE * SIDE; i += WARP * ROWS) {
        const int value = 16 * blurred(halfway + i / SIDE * PITCH + i % SIDE, 1);  // room for a move
        smooth[i] = inside(top + i / SIDE - 1, left + i % SIDE - 1) ? value : 0;
    }
    __syncthreads();
    const int x = left + threadIdx.x;
    for (int row = threadIdx.y; row < TILE && top + row < height && x < width; row += ROWS) {
        const int y = top + row;
        const int* corner = smooth + row * SIDE + threadIdx.x;
        int best = 0;
        for (int dy = 0; dy < 3; ++dy)
            for (int dx = 0; dx < 3; ++dx) best = max(best, corner[dy * SIDE + dx] + 4 * dy + dx);
        moves[(long long)y * width + x] = corner[SIDE + 1] ? best & 15 : STAY;
        peaks[(long long)y * width + x] = (best & 15) == STAY && best >= least * 16 &&
                                          tissue[y / SQUARE * (width / SQUARE) + x / SQUARE];
    }
}

// Writes each seed's number at its place in `basins`, where `climb` will look it up.
extern "C" __global__ void plant_seeds(const long long* __restrict__ places, int count,
                                       int* basins) {
    const int seed = blockIdx.x * blockDim.x + threadIdx.x;
    if (seed < count) basins[places[seed]] = seed + 1;
}

// Only seeds are read from `basins`, and only other pixels are written.
extern "C" __global__ void climb(const unsigned char* __restrict__ moves,
                                 const bool* __restrict__ peaks, int height, int width,
                                 int* basins) {
    if (own_row() >= height || own_column() >= width) return;
    const long long start = (long long)own_row() * width + own_column();
    long long end = start;
    for (int step = 0; step < CLIMB && moves[end] != STAY; ++step)
        end += ((moves[end] >> 2) - 1) * width + (moves[end] & 3) - 1;
    if (!peaks[start]) basins[start] = peaks[end] ? basins[end] : 0;
}
