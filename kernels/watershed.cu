// The watershed by steepest ascent. A move is 4 * (dy + 1) + (dx + 1), in one byte.

#include "segment.cuh"

constexpr int ROWS = 8;  // blocks are WARP x ROWS threads
constexpr int TILE = 32;
constexpr int SPAN = 4;  // the longest
constexpr int CLIMB = 12;
constexpr int STAY = 5;

// Each pixel points at the roundest of nine, the last if they tie. The rim stays where it is.
extern "C" __global__ void point_uphill(const unsigned short* __restrict__ smooth, int height,
                                        int width, int span, int least, unsigned char* moves,
                                        bool* peaks) {
    constexpr int SIDE = TILE + 2, PITCH = SIDE + 2 * SPAN;
    __shared__ unsigned short light[PITCH * PITCH];
    __shared__ int roundness[SIDE * SIDE];
    const int top = blockIdx.y * TILE, left = blockIdx.x * TILE;
    const int thread = threadIdx.y * WARP + threadIdx.x;

    for (int i = thread; i < PITCH * PITCH; i += WARP * ROWS) {
        const int y = top + i / PITCH - 1 - SPAN, x = left + i % PITCH - 1 - SPAN;
        const bool inside = y >= 0 && y < height && x >= 0 && x < width;
        light[i] = inside ? smooth[(long long)y * width + x] : 0;
    }
    __syncthreads();
    for (int i = thread; i < SIDE * SIDE; i += WARP * ROWS) {
        const unsigned short* centre = light + (i / SIDE + SPAN) * PITCH + i % SIDE + SPAN;
        auto bend = [=](int way) {
            return 2 * centre[0] - centre[-way * span] - centre[way * span];
        };
        const int down = bend(PITCH), across = bend(1);
        const int flattest = min(min(down, across), min(bend(PITCH + 1), bend(PITCH - 1)) >> 1);
        roundness[i] = (down + across + flattest + (flattest >> 1)) * 16;  // room for a move
    }
    __syncthreads();
    const int x = left + threadIdx.x;
    for (int row = threadIdx.y; row < TILE && top + row < height && x < width; row += ROWS) {
        const int y = top + row;
        const int* corner = roundness + row * SIDE + threadIdx.x;
        int best = corner[0];
        for (int dy = 0; dy < 3; ++dy)
            for (int dx = 0; dx < 3; ++dx) best = max(best, corner[dy * SIDE + dx] + 4 * dy + dx);
        const bool rim = y == 0 || x == 0 || y == height - 1 || x == width - 1;
        moves[(long long)y * width + x] = rim ? STAY : best & 15;
        peaks[(long long)y * width + x] = !rim && (best & 15) == STAY && best >= least * 16;
    }
}

// Writes each seed's number at its place in `basins`, where `climb` will look it up.
extern "C" __global__ void plant_seeds(const long long* __restrict__ places, int count, int width,
                                       int* seeds, int* basins) {
    const int seed = blockIdx.x * blockDim.x + threadIdx.x;
    if (seed >= count) return;
    seeds[2 * seed] = places[seed] / width;
    seeds[2 * seed + 1] = places[seed] % width;
    basins[places[seed]] = seed + 1;
}

// No path leaves the block's tile and its border, so all are followed in shared memory.
// Only peaks are read from `basins`, and only other pixels are written.
extern "C" __global__ void climb(const unsigned char* __restrict__ moves,
                                 const bool* __restrict__ peaks, int height, int width,
                                 int* basins) {
    constexpr int PITCH = TILE + 2 * CLIMB;
    __shared__ signed char offsets[PITCH * PITCH];
    const int top = blockIdx.y * TILE - CLIMB, left = blockIdx.x * TILE - CLIMB;

    for (int i = threadIdx.y * WARP + threadIdx.x; i < PITCH * PITCH; i += WARP * ROWS) {
        const int y = top + i / PITCH, x = left + i % PITCH;
        const bool inside = y >= 0 && y < height && x >= 0 && x < width;
        const int move = inside ? moves[(long long)y * width + x] : STAY;
        offsets[i] = ((move >> 2) - 1) * PITCH + (move & 3) - 1;
    }
    __syncthreads();
    const int column = CLIMB + threadIdx.x;
    for (int row = CLIMB + threadIdx.y; row < CLIMB + TILE; row += ROWS) {
        if (top + row >= height || left + column >= width) return;
        int at = row * PITCH + column;
        for (int step = 0; step < CLIMB && offsets[at]; ++step) at += offsets[at];
        const long long start = (long long)(top + row) * width + left + column;
        const long long end = (long long)(top + at / PITCH) * width + left + at % PITCH;
        if (!peaks[start]) basins[start] = peaks[end] ? basins[end] : 0;
    }
}
