// Blosc's frames of LZ4 blocks: decoding an image's, and making those of label images.
//
// A frame has a header of 16 bytes, each block's offset, and the blocks. A block is one stream, or
// one for each byte of a pixel. A stream starts with its length, and is stored as it is if LZ4
// would not shorten it.
#include "chunks.cuh"

constexpr int WARPS = 4;  // in a block of threads
constexpr int HEADER = 16, SHUFFLED = 1, COPIED = 2, BIT_SHUFFLED = 4, NOT_SPLIT = 16, LZ4 = 32;

__device__ inline int word_at(const Byte* in) {
    return in[0] | in[1] << 8 | in[2] << 16 | (unsigned)in[3] << 24;
}

__device__ inline void copy(Byte* __restrict__ to, const Byte* __restrict__ from, int length) {
#pragma unroll 4
    for (int i = threadIdx.x; i < length; i += WARP) to[i] = from[i];
}

// A length of 15 goes on in further bytes, for as long as those are 255.
__device__ inline bool read_length(const Byte* in, int& at, int end, int& length, int most) {
    for (int more = length == 15 ? 255 : 0; more == 255; length += more) {
        if (at == end || length > most) return false;
        more = in[at++];
    }
    return length <= most;
}

// Every lane reads the same tokens, and they share the copying.
__device__ inline bool decode_lz4(const Byte* in, int end, Byte* out, int size) {
    for (int at = 0, made = 0; at < end;) {
        const int token = in[at++];
        int literals = token >> 4, length = token & 15;
        if (!read_length(in, at, end, literals, size - made) || literals > end - at) return false;
        copy(out + made, in + at, literals);
        at += literals, made += literals;
        if (end - at < 2) return at == end && made == size;
        const int distance = in[at] | in[at + 1] << 8;
        at += 2;
        if (!read_length(in, at, end, length, size - made - 4)) return false;
        if (distance == 0 || distance > made) return false;
        __syncwarp();
        for (int i = threadIdx.x; i < length + 4; i += WARP)
            out[made + i] = out[made - distance + (i < distance ? i : i % distance)];
        made += length + 4;
    }
    return false;
}

// The warps of a grid's column share a chunk. `shuffled` gets the size of a chunk's blocks if their
// bytes are sorted by significance, which `place.cu` undoes.
extern "C" __global__ void __launch_bounds__(WARP * WARPS, 8)
    decode_blosc(const Byte* __restrict__ packed, const long long* __restrict__ table,
                 Byte* plain, int room, int* failed, int pixel, int* shuffled) {
    const Chunk chunk = chunk_of(table, blockIdx.x);
    if (!chunk.length) return;
    const Byte* in = packed + chunk.start;
    Byte* out = plain + (long long)blockIdx.x * room;
    const int length = chunk.length, warps = gridDim.y * WARPS, warp = blockIdx.y * WARPS + threadIdx.y;
    bool is_sound = length >= HEADER && in[0] == 2 && in[1] == 1 && word_at(in + 4) == room &&
                    word_at(in + 12) == length;
    const int flags = is_sound ? in[2] : 0, block = is_sound ? word_at(in + 8) : 0;
    is_sound = is_sound && flags / LZ4 == 1 && !(flags & (BIT_SHUFFLED | 8)) && in[3] == pixel &&
               block >= pixel && block <= room && block % pixel == 0;
    const int blocks = is_sound ? (room + block - 1) / block : 0;
    if (flags & COPIED) {
        is_sound = is_sound && length == room + HEADER;
        for (int b = warp; is_sound && b < blocks; b += warps)
            copy(out + b * block, in + HEADER + b * block, min(block, room - b * block));
    } else {
        is_sound = is_sound && HEADER + 4 * blocks <= length;
        if (is_sound && flags & SHUFFLED && warp + threadIdx.x == 0) shuffled[blockIdx.x] = block;
        for (int b = warp; is_sound && b < blocks; b += warps) {
            const int size = min(block, room - b * block);
            const int streams = flags & NOT_SPLIT || size < block || block < 128 * pixel ? 1 : pixel;
            int at = word_at(in + HEADER + 4 * b);
            for (int s = 0; is_sound && s < streams; ++s) {
                const int each = size / streams;
                const int stored = at >= HEADER && at <= length - 4 ? word_at(in + at) : -1;
                Byte* to = out + b * block + s * each;
                if (stored < 0 || stored > length - 4 - at) is_sound = false;
                else if (stored == each) copy(to, in + at + 4, each);
                else is_sound = decode_lz4(in + at + 4, stored, to, each);
                if (is_sound) at += 4 + stored;
            }
        }
    }
    if (!is_sound && threadIdx.x == 0) atomicOr(failed, 1);
}

// Writes bytes; or, with nowhere to write them, only counts them.
struct Writer {
    Byte* out;
    int at;

    __device__ void byte(int value) {
        if (out) out[at] = value;
        ++at;
    }
    __device__ void word(unsigned value) {
        for (int shift = 0; shift < 32; shift += 8) byte(value >> shift & 255);
    }
    __device__ void rest_of(int length) {
        for (length -= 15; length >= 0; length -= 255) byte(min(length, 255));
    }
};

// One row of a chunk of labels. Beyond the image it is blank.
struct Row {
    const unsigned* labels;
    int known;

    __device__ unsigned operator[](int x) const { return x < known ? labels[x] : 0; }
};

// Each run of one label is that label and a repeat of it. LZ4 wants the last 12 bytes as they are.
__device__ inline void encode_runs(Row row, int width, Writer& writer) {
    for (int first = 0, x = 1;; ++x) {
        const bool is_last = x >= width - 3;
        if (!is_last && row[x] != row[x - 1]) continue;
        const int literals = is_last ? width : x;
        while (!is_last && x < width - 3 && row[x] == row[x - 1]) ++x;
        const int length = is_last ? 0 : 4 * (x - literals) - 4;
        writer.byte(min(4 * (literals - first), 15) << 4 | min(length, 15));
        writer.rest_of(4 * (literals - first));
        for (; first < literals; ++first) writer.word(row[first]);
        if (is_last) return;
        writer.byte(4), writer.byte(0), writer.rest_of(length);
        first = x;
    }
}

// A thread for each row of each chunk, and each row is a block. Without `frames` it gives `sizes`,
// with each block's offset and length counted in, and the header for a chunk's first. Then `ends`
// are their running sums.
extern "C" __global__ void __launch_bounds__(WARP * WARPS)
    encode_labels(const unsigned* __restrict__ labels, int height, int width, int rows, int columns,
                  int* sizes, const long long* __restrict__ ends, Byte* frames, int* is_filled) {
    const int across = (width + columns - 1) / columns, down = (height + rows - 1) / rows;
    const int number = blockIdx.x * WARP * WARPS + threadIdx.x, chunk = number / rows;
    if (chunk >= across * down) return;
    const int own = number % rows, y = chunk / across * rows + own, x = chunk % across * columns;
    const int known = y < height ? min(columns, width - x) : 0, raw = 4 * columns;
    const Row row = {known ? labels + (long long)y * width + x : labels, known};
    const int besides = 8 + (own ? 0 : HEADER);
    if (!frames) {
        Writer counter = {nullptr, 0};
        encode_runs(row, columns, counter);
        sizes[number] = besides + min(counter.at, raw);
        unsigned any = 0;
        for (int i = 0; i < known && !any; ++i) any = row[i];
        if (any) atomicOr(is_filled + chunk, 1);
        return;
    }
    const long long start = chunk ? ends[chunk * rows - 1] : 0;
    const int stored = sizes[number] - besides;
    // The offsets of the later rows lie before this one's block too.
    const int offset = ends[number] - start - 4 - stored + 4 * (rows - 1 - own);
    Writer writer = {frames + start, 0};
    if (own == 0) {
        writer.word(2 | 1 << 8 | (NOT_SPLIT | LZ4) << 16 | 4 << 24);
        writer.word(rows * raw), writer.word(raw), writer.word(ends[number + rows - 1] - start);
    }
    writer.at = HEADER + 4 * own, writer.word(offset);
    writer.at = offset, writer.word(stored);
    if (stored < raw) encode_runs(row, columns, writer);
    else for (int i = 0; i < columns; ++i) writer.word(row[i]);
}
