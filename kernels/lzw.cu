// TIFF's LZW, a chunk to a block.
//
// After a clear code, the width of every code follows from its place. So all codes up to the next
// clear code are read at once. Code 258 + p stands for the string of the code at place p, and then
// the first byte of the string at place p + 1. Each thread follows those links for its own codes.
#include "chunks.cuh"

constexpr int THREADS = 256, EACH = 16, MOST = THREADS * EACH;
constexpr int CLEAR = 256, END = 257, FIRST_LINK = 258;

// The bits before the code at a place. Codes grow from 9 bits to 12.
__device__ inline int bits_before(int place) {
    return 9 * place + max(place - 254, 0) + max(place - 766, 0) + max(place - 1790, 0);
}

__device__ inline int code_at(const Byte* in, int length, int start, int place) {
    const int bit = start + bits_before(place), width = start + bits_before(place + 1) - bit;
    if (bit + width > 8 * length) return END;
    const int at = bit / 8, three = in[at] << 16 | in[at + 1] << 8 | in[min(at + 2, length - 1)];
    return three >> (24 - bit % 8 - width) & ((1 << width) - 1);
}

extern "C" __global__ void __launch_bounds__(THREADS)
    decode_lzw(const Byte* __restrict__ packed, const long long* __restrict__ table,
               Byte* __restrict__ plain, int room, int* failed) {
    __shared__ unsigned short codes[MOST], lengths[MOST];
    __shared__ Byte firsts[MOST];
    __shared__ int stop, of_warps[THREADS / WARP];
    const Chunk chunk = chunk_of(table, blockIdx.x);
    if (!chunk.length) return;
    const Byte* in = packed + chunk.start;
    Byte* out = plain + (long long)blockIdx.x * room;
    const int thread = threadIdx.x, needed = chunk.needed;
    int bit = 9, made = 0;
    for (int last = code_at(in, chunk.length, 0, 0); last == CLEAR && made < needed;) {
        if (chunk.length >= LONGEST_CHUNK) break;
        if (thread == 0) stop = MOST;
        __syncthreads();
        for (int place = thread; place < MOST; place += THREADS) {
            const int code = codes[place] = code_at(in, chunk.length, bit, place);
            // A link that does not lead back is damage, and ends the chunk too.
            if (code == CLEAR || code == END || code - FIRST_LINK >= place) atomicMin(&stop, place);
        }
        __syncthreads();
        const int end = stop;
        if (end == MOST) break;  // a full table that is never cleared is left to the host
        for (int place = thread; place < end; place += THREADS) {
            int code = codes[place], length = 1;
            for (; code >= FIRST_LINK; ++length) code = codes[code - FIRST_LINK];
            firsts[place] = code, lengths[place] = length;
        }
        __syncthreads();

        // From here on a thread has neighbouring codes, and the sum of all before is its start.
        const int first = thread * EACH, own_end = min(first + EACH, end);
        int own = 0;
        for (int place = first; place < own_end; ++place) own += lengths[place];
        int at = sum_before(own, made, of_warps);
        for (int place = first; place < own_end && at < needed; ++place) {
            int code = codes[place], to = (at += lengths[place]) - 1;
            for (; code >= FIRST_LINK; code = codes[code - FIRST_LINK], --to)
                if (to < needed) out[to] = firsts[code - FIRST_LINK + 1];
            out[to] = code;
        }
        last = codes[end], bit += bits_before(end + 1);
        __syncthreads();
    }
    if (thread == 0 && made < needed) atomicOr(failed, 1);
}
