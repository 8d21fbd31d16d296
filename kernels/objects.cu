// Subcellular objects: thresholding, boxes and per-object tallies.
// The constants and the columns are those of backends/protocol/objects.py.
// Indices and products fit an int: tiles are at most 16384 pixels a side and boxes 1024.

constexpr int REACH = 7, FRAME = REACH + 1, SPAN = 2 * REACH + 1;
constexpr int INSIDE = 1, CLEAR = 2, SKELETON = 4, BORDER = 8, DNA = 16;
constexpr int TILE_W = 32, TILE_H = 16;
constexpr int FAR = 1 << 29;
constexpr unsigned ALL_LANES = 0xffffffffu;

enum Column {
    SIZE, Y, X, YY, XX, XY, LIGHT, LIGHT_Y, LIGHT_X, CLEAR_PIXELS, DNA_PIXELS, EULER,
    STRAIGHT, DIAGONAL, BENT, SKELETON_PIXELS, SKELETON_LIGHT, BRANCHES, HULL, COLUMNS
};

// A TILE_W x TILE_H block for each tile inside the frame; the box sum is separable.
extern "C" __global__ void outline(const int* levels, int height, int width, int threshold,
                                   long long margin, unsigned char* marks) {
    __shared__ int tile[TILE_H + 2 * REACH][TILE_W + 2 * REACH];
    __shared__ long long across[TILE_H + 2 * REACH][TILE_W];
    const int tx = threadIdx.x, ty = threadIdx.y;
    const int x0 = FRAME + blockIdx.x * TILE_W, y0 = FRAME + blockIdx.y * TILE_H;
    for (int r = ty; r < TILE_H + 2 * REACH; r += TILE_H) {
        const int y = min(y0 - REACH + r, height - 1);
        for (int c = tx; c < TILE_W + 2 * REACH; c += TILE_W)
            tile[r][c] = levels[y * width + min(x0 - REACH + c, width - 1)];
    }
    __syncthreads();
    for (int r = ty; r < TILE_H + 2 * REACH; r += TILE_H) {
        long long sum = 0;
        for (int c = 0; c < SPAN; ++c) sum += tile[r][tx + c];
        across[r][tx] = sum;
    }
    __syncthreads();
    const int level = tile[ty + REACH][tx + REACH];
    if (y0 + ty >= height - FRAME || x0 + tx >= width - FRAME || level <= threshold) return;
    long long excess = (long long)level * SPAN * SPAN;
    for (int r = 0; r < SPAN; ++r) excess -= across[ty + r][tx];
    if (excess > 0)
        marks[(y0 + ty) * width + x0 + tx] = INSIDE | (excess > margin * SPAN * SPAN ? CLEAR : 0);
}

// A thread for each pixel. Only the ends of runs can move a box, which spares most atomics.
extern "C" __global__ void boxes(const int* labels, int height, int width, int* found) {
    const int x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y * blockDim.y + threadIdx.y;
    if (x >= width || y >= height) return;
    const int p = y * width + x, label = labels[p];
    if (!label) return;
    int* box = found + 4 * (label - 1);
    if (!labels[p - 1]) {
        atomicMin(box, p);
        atomicMax(box + 1, y);
        atomicMin(box + 2, x);
    }
    if (!labels[p + 1]) atomicMax(box + 3, x);
}

// How many of the four pixels at +-a and +-b have a mark.
__device__ inline int count(const unsigned char* at, int bit, int a, int b) {
    return ((at[-a] & bit) + (at[a] & bit) + (at[-b] & bit) + (at[b] & bit)) / bit;
}

// A warp for each object walks its box and sums in registers, so the sums need no atomics.
// `ends` gets the skeleton's first column and negated last column in each row of the box.
extern "C" __global__ void tally(const int* labels, const unsigned char* marks, const int* levels,
                                 int width, const int* boxes, const long long* starts, int objects,
                                 int* ends, long long* sums) {
    const int i = blockIdx.x * blockDim.y + threadIdx.y, lane = threadIdx.x;
    if (i >= objects) return;
    const int* box = boxes + 4 * i;
    const int own = labels[box[0]], y0 = box[0] / width, x0 = box[2];
    const int box_width = box[3] - x0 + 1, area = (box[1] - y0 + 1) * box_width;
    int* own_ends = ends + 2 * starts[i];
    long long sum[HULL] = {};
    for (int k = lane; k < area; k += 32) {
        const int y = k / box_width, x = k % box_width, p = (y0 + y) * width + x0 + x;
        if (labels[p] != own) continue;
        const unsigned char* at = marks + p;
        const long long light = levels[p];
        sum[SIZE] += 1, sum[Y] += y, sum[X] += x;
        sum[YY] += y * y, sum[XX] += x * x, sum[XY] += x * y;
        sum[LIGHT] += light, sum[LIGHT_Y] += light * y, sum[LIGHT_X] += light * x;
        sum[CLEAR_PIXELS] += (*at & CLEAR) != 0;
        sum[DNA_PIXELS] += (*at & DNA) != 0;
        // One for the pixel, less one for each separate contact with the pixels before it.
        if (!(at[-width] & INSIDE))
            sum[EULER] += 1 - ((at[-1] | at[-width - 1]) & INSIDE) - (at[1 - width] & INSIDE);
        if (*at & BORDER) {
            const int sides = count(at, BORDER, 1, width);
            const int corners = count(at, BORDER, width - 1, width + 1);
            sum[STRAIGHT] += sides >= 2 && sides <= 3 && corners <= 2;
            sum[DIAGONAL] += sides <= 1 && corners == sides + 2;
            sum[BENT] += sides == 1 && corners >= 1 && corners <= 2;
        }
        if (*at & SKELETON) {
            sum[SKELETON_PIXELS] += 1, sum[SKELETON_LIGHT] += light;
            sum[BRANCHES] +=
                count(at, SKELETON, 1, width) + count(at, SKELETON, width - 1, width + 1) > 2;
            if (!(at[-1] & SKELETON)) atomicMin(own_ends + 2 * y, x);
            if (!(at[1] & SKELETON)) atomicMin(own_ends + 2 * y + 1, -x);
        }
    }
#pragma unroll
    for (int column = 0; column < HULL; ++column) {
        long long total = sum[column];
        for (int step = 16; step; step /= 2) total += __shfl_down_sync(ALL_LANES, total, step);
        if (lane == 0) sums[(long long)i * COLUMNS + column] = total;
    }
}

// The sum over rows of the first column inside the convex hull, given each row's first pixel in
// every second int. A pixel is a diamond through the middles of its sides, as in scikit-image,
// so the hull's corners lie on a grid of half pixels; row r is at height 2r + 1.
__device__ int hull_side(const int* ends, int rows, int* stack) {
    const auto x_at = [=](int y) {
        return 2 * min(ends[2 * (max(y - 1, 0) / 2)], ends[2 * min(y / 2, rows - 1)]) - y % 2;
    };
    int top = 0;
    for (int y = 0; y <= 2 * rows; ++y) {
        for (; top > 1; --top) {
            const int a = stack[top - 2], b = stack[top - 1];
            if ((x_at(b) - x_at(a)) * (y - a) < (x_at(y) - x_at(a)) * (b - a)) break;
        }
        stack[top++] = y;
    }
    int total = 0;
    for (int k = 0; k + 1 < top; ++k) {
        const int a = stack[k], rise = stack[k + 1] - a, run = x_at(a + rise) - x_at(a);
        for (int y = a | 1; y < a + rise; y += 2) {
            const int scaled = x_at(a) * rise + run * (y - a);
            total += scaled / (2 * rise) + (scaled % (2 * rise) > 0);  // rounded up
        }
    }
    return total;
}

// A thread for each object. `stacks` has three ints for each row of each box.
extern "C" __global__ void hulls(const int* ends, const long long* starts, int objects,
                                 int* stacks, long long* sums) {
    const int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= objects) return;
    // A skeleton is connected, so it skips no row between its first and its last.
    long long first = starts[i], end = starts[i + 1];
    while (first < end && ends[2 * first] == FAR) ++first;
    while (first < end && ends[2 * end - 2] == FAR) --end;
    const int rows = end - first;
    const int* sides = ends + 2 * first;
    int* stack = stacks + 3 * starts[i];
    sums[(long long)i * COLUMNS + HULL] =
        rows ? rows - hull_side(sides, rows, stack) - hull_side(sides + 1, rows, stack) : 0;
}
