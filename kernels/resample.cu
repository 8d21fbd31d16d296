// The working image, in which squares of 2 x 2 pixels are four bytes in a row.

#include "segment.cuh"

template <typename Value>
__device__ inline void resample(const Value* __restrict__ pixels, int pixels_width,
                                const int* __restrict__ rows, const int* __restrict__ row_shares,
                                const int* __restrict__ columns,
                                const int* __restrict__ column_shares, int taps, float floor,
                                float gain, float ceiling, const unsigned char* __restrict__ curve,
                                unsigned char* out, int height, int width) {
    const int y = own_row(), x = own_column();
    if (y >= height || x >= width) return;
    int sum = ONE * ONE / 2;
    for (int i = y * taps; i < (y + 1) * taps; ++i) {
        for (int k = x * taps; k < (x + 1) * taps; ++k) {
            const float value = pixels[(long long)rows[i] * pixels_width + columns[k]];
            const float level = value < ceiling ? (value - floor) * gain : 0.0f;  // NaN too
            sum += row_shares[i] * column_shares[k] * (int)min(max(level, 0.0f), (float)BRIGHTEST);
        }
    }
    out[((long long)(y / 2) * (width / 2) + x / 2) * 4 + y % 2 * 2 + x % 2] = curve[sum >> 16];
}

extern "C" __global__ void resample_uint16(const unsigned short* pixels, int pixels_width,
                                           const int* rows, const int* row_shares,
                                           const int* columns, const int* column_shares, int taps,
                                           float floor, float gain, float ceiling,
                                           const unsigned char* curve, unsigned char* out,
                                           int height, int width) {
    resample(pixels, pixels_width, rows, row_shares, columns, column_shares, taps, floor, gain,
             ceiling, curve, out, height, width);
}

extern "C" __global__ void resample_float32(const float* pixels, int pixels_width, const int* rows,
                                            const int* row_shares, const int* columns,
                                            const int* column_shares, int taps, float floor,
                                            float gain, float ceiling, const unsigned char* curve,
                                            unsigned char* out, int height, int width) {
    resample(pixels, pixels_width, rows, row_shares, columns, column_shares, taps, floor, gain,
             ceiling, curve, out, height, width);
}

// A thread for each SQUARE; `height` and `width` count those. A word holds 2 x 2 pixels.
extern "C" __global__ void extremes(const unsigned* __restrict__ image, int* out, int height,
                                    int width) {
    constexpr int WORDS = SQUARE / 2;
    const int y = own_row(), x = own_column(), pitch = width * WORDS;
    if (y >= height || x >= width) return;
    int least = 16 * 255, most = 0;
    for (int row = y * WORDS; row < (y + 1) * WORDS; row += 2) {
        for (int column = x * WORDS; column < (x + 1) * WORDS; column += 2) {
            int total = 0;
            for (int k = 0; k < 4; ++k) {
                const unsigned word = image[(long long)(row + k / 2) * pitch + column + k % 2];
                total += (word & 255) + (word >> 8 & 255) + (word >> 16 & 255) + (word >> 24);
            }
            least = min(least, total), most = max(most, total);
        }
    }
    out[y * width + x] = least;
    out[(height + y) * width + x] = most;
}
