// One layer of a network; backends/protocol/network.py defines it. A word is four channels' bytes.
//
// A block makes GROUP output channels for a tile of pixels. Each thread keeps the sums of STACK
// pixels in registers, so that a weight fetched from shared memory is used several times.

constexpr int WARP = 32;
constexpr int ROWS = 4;  // blocks are WARP x ROWS threads
constexpr int STACK = 4;
constexpr int GROUP = 16;
constexpr int CHUNK = 4;                // input words that are in shared memory at a time
constexpr unsigned SIGNS = 0x80808080;  // flipping these takes 128 from each byte

// `sum / 2^shift`, rounded half to even and cut to a byte.
__device__ inline unsigned to_byte(int sum, int shift) {
    const int bump = shift ? (1 << (shift - 1)) - 1 + (sum >> shift & 1) : 0;
    return min(max((sum + bump) >> shift, 0), 255);
}

template <int SIDE, int STRIDE>
__device__ inline void convolve(const unsigned* __restrict__ image, int height, int width,
                                int words, const int* __restrict__ packed, unsigned* out) {
    constexpr int TAPS = SIDE * SIDE, THREADS = WARP * ROWS;
    constexpr int DOWN = (ROWS * STACK - 1) * STRIDE + SIDE, ACROSS = (WARP - 1) * STRIDE + SIDE;
    __shared__ int inputs[CHUNK * DOWN * ACROSS];
    __shared__ int4 weights[CHUNK * TAPS * GROUP / 4];
    const int thread = threadIdx.y * WARP + threadIdx.x;
    const int top = blockIdx.y * ROWS * STACK, left = blockIdx.x * WARP;
    const int* bias = packed + blockIdx.z * (2 + words * TAPS) * GROUP;
    const int *shift = bias + GROUP, *all_weights = bias + 2 * GROUP;

    int sums[STACK][GROUP] = {};
    for (int first = 0; first < words; first += CHUNK) {
        const int count = min(CHUNK, words - first);
        __syncthreads();
        for (int i = thread; i < DOWN * ACROSS * CHUNK; i += THREADS) {
            const int word = i % CHUNK, place = i / CHUNK;
            const int y = top * STRIDE + place / ACROSS - SIDE / 2;
            const int x = left * STRIDE + place % ACROSS - SIDE / 2;
            const bool inside = y >= 0 && y < height && x >= 0 && x < width && word < count;
            const long long at = ((long long)y * width + x) * words + first + word;
            inputs[word * DOWN * ACROSS + place] = (inside ? image[at] : 0) ^ SIGNS;
        }
        for (int i = thread; i < count * TAPS * GROUP / 4; i += THREADS) {
            const int* four = all_weights + first * TAPS * GROUP + 4 * i;
            weights[i] = make_int4(four[0], four[1], four[2], four[3]);
        }
        __syncthreads();
        for (int word = 0; word < count; ++word) {
            const int* corner =
                inputs + (word * DOWN + threadIdx.y * STACK * STRIDE) * ACROSS + threadIdx.x * STRIDE;
#pragma unroll
            for (int tap = 0; tap < TAPS; ++tap) {
#pragma unroll
                for (int k = 0; k < GROUP; k += 4) {
                    const int4 four = weights[((word * TAPS + tap) * GROUP + k) / 4];
#pragma unroll
                    for (int p = 0; p < STACK; ++p) {
                        const int input = corner[(p * STRIDE + tap / SIDE) * ACROSS + tap % SIDE];
                        sums[p][k] = __dp4a(input, four.x, sums[p][k]);
                        sums[p][k + 1] = __dp4a(input, four.y, sums[p][k + 1]);
                        sums[p][k + 2] = __dp4a(input, four.z, sums[p][k + 2]);
                        sums[p][k + 3] = __dp4a(input, four.w, sums[p][k + 3]);
                    }
                }
            }
        }
    }

    const int x = left + threadIdx.x, columns = width / STRIDE;
#pragma unroll
    for (int p = 0; p < STACK; ++p) {
        const int y = top + threadIdx.y * STACK + p;
        if (y >= height / STRIDE || x >= columns) continue;
        unsigned made[GROUP / 4] = {};
#pragma unroll
        for (int k = 0; k < GROUP; ++k)
            made[k / 4] |= to_byte(sums[p][k] + bias[k], shift[k]) << (k % 4 * 8);
        reinterpret_cast<uint4*>(out)[((long long)y * columns + x) * gridDim.z + blockIdx.z] =
            make_uint4(made[0], made[1], made[2], made[3]);
    }
}

extern "C" __global__ void convolve_1_by_1(const unsigned* image, int height, int width, int words,
                                           const int* packed, unsigned* out) {
    convolve<1, 1>(image, height, width, words, packed, out);
}

extern "C" __global__ void convolve_3_by_1(const unsigned* image, int height, int width, int words,
                                           const int* packed, unsigned* out) {
    convolve<3, 1>(image, height, width, words, packed, out);
}

extern "C" __global__ void convolve_3_by_2(const unsigned* image, int height, int width, int words,
                                           const int* packed, unsigned* out) {
    convolve<3, 2>(image, height, width, words, packed, out);
}
