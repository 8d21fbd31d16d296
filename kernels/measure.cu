// Sums over the pixels that share a code.
//
// A warp takes 32 pixels of a row, so its loads coalesce. It cuts them into runs of one code,
// once for all channels, and adds each run up with shuffles: one atomic a run, not one a pixel.
// Pixels outside cells are never loaded.

constexpr int WARP = 32;
constexpr int ROWS = 8;  // warps in a block
constexpr unsigned ALL_LANES = 0xffffffffu;

struct Pixel {
    int y, x;
    unsigned code;  // 0 outside cells and beyond the tile
    int before;     // pixels of its run to its left
    bool last;      // it ends a run inside a cell, and so holds that run's sums
};

__device__ inline Pixel find_run(const unsigned* __restrict__ codes, int height, int width) {
    const int lane = threadIdx.x, across = (width + WARP - 1) / WARP;
    Pixel pixel;
    pixel.y = blockIdx.x / across * ROWS + threadIdx.y;
    pixel.x = blockIdx.x % across * WARP + lane;
    const bool inside = pixel.y < height && pixel.x < width;
    pixel.code = inside ? codes[(long long)pixel.y * width + pixel.x] : 0;
    const unsigned left = __shfl_up_sync(ALL_LANES, pixel.code, 1);
    const unsigned starts = __ballot_sync(ALL_LANES, lane == 0 || left != pixel.code);
    pixel.before = pixel.code ? __clz(starts << (WARP - 1 - lane)) : 0;
    pixel.last = pixel.code && (lane == WARP - 1 || (starts >> (lane + 1) & 1));
    return pixel;
}

// Each lane gets the sum of its run up to itself. `reach` is more than any lane's `before`.
template <typename Sum>
__device__ inline Sum scan_run(Sum value, int before, int reach) {
    for (int step = 1; step < reach; step *= 2) {
        const Sum other = __shfl_up_sync(ALL_LANES, value, step);
        if (step <= before) value += other;
    }
    return value;
}

__device__ inline void add(long long* total, long long value) {
    atomicAdd(reinterpret_cast<unsigned long long*>(total), (unsigned long long)value);
}

// Integers have one total for each code and channel.
template <typename Sum>
__device__ inline void add_run(Sum value, Pixel pixel, int reach, long long* totals, long long at) {
    const Sum sum = scan_run(value, pixel.before, reach);
    if (pixel.last) add(totals + at, sum);
}

// Floats have two: the sum of the finite pixels, and the number of the others.
__device__ inline void add_run(double value, Pixel pixel, int reach, double* totals, long long at) {
    const bool finite = isfinite(value);
    const double sum = scan_run(finite ? value : 0.0, pixel.before, reach);
    if (pixel.last) atomicAdd(totals + 2 * at, sum);
    const unsigned bad = __ballot_sync(ALL_LANES, !finite);
    const unsigned bad_in_run = bad << (WARP - 1 - threadIdx.x) >> (WARP - 1 - pixel.before);
    if (pixel.last && bad_in_run) atomicAdd(totals + 2 * at + 1, (double)__popc(bad_in_run));
}

template <typename Sum, typename Value, typename Total>
__device__ inline void add_channels(const unsigned* __restrict__ codes, int height, int width,
                                    const Value* __restrict__ block, int channels, Total* totals) {
    const Pixel pixel = find_run(codes, height, width);
    if (!__any_sync(ALL_LANES, pixel.code)) return;
    int reach = 1;
    while (__any_sync(ALL_LANES, pixel.before >= reach)) reach *= 2;

    const long long plane = (long long)height * width, at = (long long)pixel.y * width + pixel.x;
    const long long row = (long long)pixel.code * channels;
    constexpr int AHEAD = 4;  // loads in flight for each thread, to hide their latency
    for (int first = 0; first < channels; first += AHEAD) {
        Sum values[AHEAD];
#pragma unroll
        for (int i = 0; i < AHEAD; ++i)
            values[i] = pixel.code && first + i < channels ? block[(first + i) * plane + at] : 0;
#pragma unroll
        for (int i = 0; i < AHEAD; ++i)
            if (first + i < channels) add_run(values[i], pixel, reach, totals, row + first + i);
    }
}

// The sums of 1, y, x, y*y, x*y and x*x. A run's are known from its ends.
extern "C" __global__ void __launch_bounds__(WARP * ROWS)
    add_moments(const unsigned* __restrict__ codes, int height, int width, long long* moments) {
    const Pixel pixel = find_run(codes, height, width);
    if (!pixel.last) return;
    const long long n = pixel.before + 1, y = pixel.y, x1 = pixel.x, x0 = x1 - pixel.before;
    const long long sum_x = n * (x0 + x1) / 2;
    long long* own = moments + 6LL * pixel.code;
    add(own + 0, n);
    add(own + 1, n * y);
    add(own + 2, sum_x);
    add(own + 3, n * y * y);
    add(own + 4, sum_x * y);
    add(own + 5, n * x0 * x1 + (n - 1) * n * (2 * n - 1) / 6);
}

// `Sum` holds 32 pixels, and `Total` a tile of them.
#define ADD_CHANNELS(name, Value, Sum, Total)                                  \
    extern "C" __global__ void __launch_bounds__(WARP * ROWS)                  \
        name(const unsigned* __restrict__ codes, int height, int width,        \
             const Value* __restrict__ block, int channels, Total* totals) {   \
        add_channels<Sum>(codes, height, width, block, channels, totals);      \
    }

ADD_CHANNELS(add_uint8, unsigned char, int, long long)
ADD_CHANNELS(add_int8, signed char, int, long long)
ADD_CHANNELS(add_uint16, unsigned short, int, long long)
ADD_CHANNELS(add_int16, short, int, long long)
ADD_CHANNELS(add_uint32, unsigned, long long, long long)
ADD_CHANNELS(add_int32, int, long long, long long)
ADD_CHANNELS(add_float32, float, double, double)
ADD_CHANNELS(add_float64, double, double, double)
