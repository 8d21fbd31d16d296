// The connected pieces of labels, as trees of pixels. A tree's root is its piece's first pixel.

#include "segment.cuh"

// Other threads shorten the paths meanwhile, so every step is read afresh.
__device__ inline int root_of(const volatile int* parents, int pixel) {
    for (int parent; (parent = parents[pixel]) != pixel;) pixel = parent;
    return pixel;
}

// Each pixel of a label starts by pointing to the start of its run along the row.
extern "C" __global__ void start_pieces(const unsigned* __restrict__ labels, int height, int width,
                                        int* parents, int* areas) {
    const int y = own_row(), x = own_column();
    if (y >= height || x >= width) return;
    const int pixel = y * width + x;
    if (!labels[pixel]) return;
    int start = pixel;
    while (start > y * width && labels[start - 1] == labels[pixel]) --start;
    parents[pixel] = start;
    areas[pixel] = 0;
}

// Where a run first touches one above, the later root is hung under the earlier. If another thread
// has moved it meanwhile, its new parent is joined in turn.
extern "C" __global__ void join_pieces(const unsigned* __restrict__ labels, int height, int width,
                                       int* parents) {
    const int y = own_row(), x = own_column();
    if (y == 0 || y >= height || x >= width) return;
    int a = y * width + x, b = a - width;
    const unsigned label = labels[a];
    if (!label || labels[b] != label) return;
    if (x > 0 && labels[a - 1] == label && labels[b - 1] == label) return;
    while ((a = root_of(parents, a)) != (b = root_of(parents, b))) {
        const int earlier = min(a, b);
        a = atomicMin(parents + max(a, b), earlier);
        b = earlier;
    }
}

extern "C" __global__ void size_pieces(const unsigned* __restrict__ labels, int height, int width,
                                       const int* __restrict__ parents, int* areas) {
    const int y = own_row(), x = own_column();
    if (y >= height || x >= width || !labels[y * width + x]) return;
    atomicAdd(areas + root_of(parents, y * width + x), 1);
}

// A bid is area << 32 | ~root, so the highest is the first of the largest. `bids` starts as zeros.
extern "C" __global__ void choose_pieces(const unsigned* __restrict__ labels, int height, int width,
                                         const int* __restrict__ areas, int least,
                                         unsigned long long* bids) {
    const int y = own_row(), x = own_column();
    if (y >= height || x >= width) return;
    const int pixel = y * width + x;
    if (labels[pixel] && areas[pixel] >= least)
        atomicMax(bids + labels[pixel] - 1, (unsigned long long)areas[pixel] << 32 | ~(unsigned)pixel);
}

extern "C" __global__ void clear_pieces(unsigned* labels, int height, int width,
                                        const int* __restrict__ parents,
                                        const unsigned long long* __restrict__ bids, int* firsts) {
    const int y = own_row(), x = own_column();
    if (y >= height || x >= width) return;
    const int pixel = y * width + x;
    const unsigned label = labels[pixel];
    if (!label) return;
    const int root = root_of(parents, pixel);
    if ((unsigned)bids[label - 1] != ~(unsigned)root) labels[pixel] = 0;
    else if (pixel == root) firsts[label - 1] = root;
}
