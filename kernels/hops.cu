// Following the network's ways to the centres: to vote for them, and to draw the nuclei.

#include "segment.cuh"

enum { COVER, DOWN, ACROSS, SURE };

struct Maps {
    const unsigned char* __restrict__ bytes;
    int height, width;

    __device__ int at(int map, int y, int x) const {
        return bytes[((long long)map * height + y) * width + x];
    }

    // ONE * ONE times the value at a fixed-point place.
    __device__ int between(int map, int y, int x) const {
        const int row = y >> 8, column = x >> 8, down = y & 255, right = x & 255;
        auto line = [&](int r) {
            return at(map, r, column) * (ONE - right) + at(map, r, column + 1) * right;
        };
        return line(row) * (ONE - down) + line(row + 1) * down;
    }

    __device__ void hop(int& y, int& x, int most) const {
        const int down = clamp((at(DOWN, y, x) - NEUTRAL + 4) >> 3, -most, most);
        const int across = clamp((at(ACROSS, y, x) - NEUTRAL + 4) >> 3, -most, most);
        y = clamp(y + down, 0, height - 1), x = clamp(x + across, 0, width - 1);
    }
};

// `votes` starts as zeros.
extern "C" __global__ void vote(const unsigned char* bytes, int height, int width, int* votes) {
    const Maps maps{bytes, height, width};
    int y = own_row(), x = own_column();
    if (y >= height || x >= width || maps.at(COVER, y, x) <= NEUTRAL) return;
    const int sure = maps.at(SURE, y, x);
    maps.hop(y, x, FIRST_HOP);
    maps.hop(y, x, SECOND_HOP);
    atomicAdd(votes + (long long)y * width + x, sure);
}

__device__ inline int first_hop(int place, int way, int length) {
    const int step = clamp((way >> 11) - NEUTRAL * ONE / 8, -FIRST_HOP * ONE, FIRST_HOP * ONE);
    return clamp((place + step + ONE / 2) >> 8, 0, length - 1);
}

extern "C" __global__ void draw(const unsigned char* bytes, int height, int width,
                                const int* __restrict__ basins, const int* __restrict__ rows,
                                const int* __restrict__ columns, unsigned* out, int out_height,
                                int out_width) {
    const Maps maps{bytes, height, width};
    if (own_row() >= out_height || own_column() >= out_width) return;
    const int row = rows[own_row()], column = columns[own_column()];
    unsigned label = 0;
    if (maps.between(COVER, row, column) > NEUTRAL * ONE * ONE) {
        int y = first_hop(row, maps.between(DOWN, row, column), height);
        int x = first_hop(column, maps.between(ACROSS, row, column), width);
        maps.hop(y, x, SECOND_HOP);
        label = basins[(long long)y * width + x];
    }
    out[(long long)own_row() * out_width + own_column()] = label;
}
