// Deflate with zlib's header and checksum (RFC 1950 and 1951), a chunk to a warp.
//
// A Huffman code must be read in order, so one lane decodes; speed comes from thousands of warps.
// The whole warp copies the matches, so that their loads wait together, and adds up the checksum.
#include "chunks.cuh"

constexpr int WARPS = 2;  // in a block
constexpr int LONGEST = 15, LITERALS = 288, DISTANCES = 32, INVALID = 999;

// Reads whole aligned words, one ahead of need. Past the chunk's end it gives zeros.
struct Bits {
    const unsigned* words;
    unsigned at, end, coming;
    unsigned long long held;
    int count;

    __device__ void refill() {  // afterwards at least 32 bits are held
        if (count >= 32) return;
        held |= (unsigned long long)coming << count;
        count += 32;
        coming = ++at < end ? words[at] : 0;
    }
    __device__ void drop(int n) { held >>= n, count -= n; }
    __device__ unsigned take(int n) {
        const unsigned value = (unsigned)held & ((1u << n) - 1);
        drop(n);
        return value;
    }
    __device__ long long used() const { return 32LL * at - count; }
};

// Codes of up to FAST bits are found in one look-up, as symbol * 16 + length.
template <int FAST, int SYMBOLS>
struct Code {
    unsigned short fast[1 << FAST], sorted[SYMBOLS];
    unsigned short count[LONGEST + 1], first[LONGEST + 1], end[LONGEST + 1];  // by length

    __device__ bool build(const Byte* lengths, int symbols) {
        for (int i = 0; i < 1 << FAST; ++i) fast[i] = 0;
        for (int n = 0; n <= LONGEST; ++n) count[n] = 0;
        for (int s = 0; s < symbols; ++s) ++count[lengths[s]];
        unsigned code = 0, place = 0;
        for (int n = 1; n <= LONGEST; ++n) {
            first[n] = code, end[n] = place;
            code += count[n], place += count[n];
            if (code > 1u << n) return false;  // more codes than this length has room for
            code *= 2;
        }
        for (int s = 0; s < symbols; ++s)
            if (lengths[s]) sorted[end[lengths[s]]++] = s;
        for (int n = 1; n <= FAST; ++n)
            for (int k = 0; k < count[n]; ++k) {
                const int entry = sorted[end[n] - count[n] + k] * 16 + n;
                for (unsigned i = __brev(first[n] + k) >> (32 - n); i < 1u << FAST; i += 1 << n)
                    fast[i] = entry;
            }
        return true;
    }

    __device__ __forceinline__ int next(Bits& bits) const {
        const int entry = fast[(unsigned)bits.held & ((1 << FAST) - 1)];
        if (entry) {
            bits.drop(entry & 15);
            return entry >> 4;
        }
        const unsigned forwards = __brev((unsigned)bits.held);
#pragma unroll 1
        for (int n = FAST + 1; n <= LONGEST; ++n) {
            const unsigned k = (forwards >> (32 - n)) - first[n];
            if (k < count[n]) {
                bits.drop(n);
                return sorted[end[n] - count[n] + k];
            }
        }
        return INVALID;
    }
};

struct Codes {
    Code<10, LITERALS> literal;
    Code<8, DISTANCES> distance;  // also serves for the code that the lengths are written in
    Byte lengths[LITERALS + DISTANCES];
};

__device__ inline bool read_codes(Bits& bits, Codes& codes, bool are_fixed) {
    Byte* lengths = codes.lengths;
    int literals = LITERALS, distances = DISTANCES;
    if (are_fixed) {
        for (int i = 0; i < LITERALS + DISTANCES; ++i)
            lengths[i] = i < 144 ? 8 : i < 256 ? 9 : i < 280 ? 7 : i < LITERALS ? 8 : 5;
    } else {
        literals = 257 + bits.take(5), distances = 1 + bits.take(5);
        const int given = 4 + bits.take(4);
        for (int i = 0; i < 19; ++i) {  // in the order 16, 17, 18, 0, 8, 7, 9, 6 ... 1, 15
            bits.refill();
            const int symbol = i < 3 ? 16 + i : i == 3 ? 0 : i % 2 ? 9 - i / 2 : 6 + i / 2;
            lengths[symbol] = i < given ? bits.take(3) : 0;
        }
        if (!codes.distance.build(lengths, 19)) return false;
        for (int i = 0; i < literals + distances;) {
            bits.refill();
            const int s = codes.distance.next(bits);
            if (s > 18 || (s == 16 && i == 0)) return false;
            const int length = s < 16 ? s : s == 16 ? lengths[i - 1] : 0;
            int times = s < 16 ? 1 : s < 18 ? 3 + bits.take(s - 14) : 11 + bits.take(7);
            if (i + times > literals + distances) return false;
            while (times--) lengths[i++] = length;
        }
    }
    return codes.literal.build(lengths, literals) &&
           codes.distance.build(lengths + literals, distances);
}

// Reads only bytes that were there before, so its loads need not wait for its own stores.
__device__ __forceinline__ void repeat(Byte* to, unsigned distance, unsigned length) {
    const Byte* from = to - distance;
    const unsigned period = min(distance, length);  // what lies beyond may not be written yet
    unsigned source = 0;
#pragma unroll 1
    for (unsigned done = 0; done < length; done += 4) {
        Byte four[4];
#pragma unroll
        for (int i = 0; i < 4; ++i) four[i] = from[source], source = ++source < period ? source : 0;
#pragma unroll
        for (int i = 0; i < 4; ++i)
            if (done + i < length) to[done + i] = four[i];
    }
}

struct Match {
    unsigned at;
    unsigned short distance, length;
};

struct Progress {
    unsigned at;  // the bytes that are decoded, with those of matches that are not copied yet
    bool is_in_block, is_last;
};

// Writes literals, and lists matches until there are WARP. Fewer mean the end, and -1 damage.
__device__ inline int list_matches(Bits& bits, Codes& codes, Progress& so_far, Match* matches,
                                   Byte* out, unsigned room) {
    unsigned& at = so_far.at;
    int listed = 0;
    for (;;) {
        if (!so_far.is_in_block) {
            if (so_far.is_last) return listed;
            bits.refill();
            so_far.is_last = bits.take(1);
            const int kind = bits.take(2);
            if (kind == 0) {  // stored as it is
                bits.drop(bits.count % 8), bits.refill();
                unsigned length = bits.take(16);
                if ((length ^ bits.take(16)) != 0xffff || length > room - at) return -1;
                while (length--) bits.refill(), out[at++] = bits.take(8);
                continue;
            }
            if (kind == 3 || !read_codes(bits, codes, kind == 1)) return -1;
            so_far.is_in_block = true;
        }
        for (;;) {
            bits.refill();
            int s = codes.literal.next(bits);
            if (s < 256 && at < room) {
                out[at++] = s;
                continue;
            }
            if (s == 256) break;
            if (s < 256 || s > 285) return -1;
            s -= 257;
            const int more = max(s / 4 - 1, 0);
            const unsigned length =
                s == 28 ? 258 : s < 4 ? 3 + s : 3 + ((4 + s % 4) << more) + bits.take(more);
            bits.refill();
            if ((s = codes.distance.next(bits)) > 29) return -1;
            const unsigned distance =
                s < 2 ? 1 + s : 1 + ((2 + s % 2) << (s / 2 - 1)) + bits.take(s / 2 - 1);
            if (distance > at || length > room - at) return -1;
            matches[listed++] = {at, (unsigned short)distance, (unsigned short)length};
            at += length;
            if (listed == WARP) return listed;
        }
        so_far.is_in_block = false;
    }
}

// A match to a lane. One waits while its source reaches beyond the first that is not copied yet.
__device__ inline void copy_matches(const Match* matches, int listed, Byte* out) {
    const int lane = threadIdx.x;
    bool is_waiting = lane < listed;
    while (const unsigned waiting = __ballot_sync(ALL_LANES, is_waiting)) {
        const int first = __ffs(waiting) - 1;
        if (is_waiting) {
            const Match own = matches[lane];
            if (lane == first || own.at - own.distance + own.length <= matches[first].at)
                repeat(out + own.at, own.distance, own.length), is_waiting = false;
        }
        __syncwarp();
    }
}

// `packed` ends on a whole word. Each chunk has `room` bytes of `plain`.
extern "C" __global__ void __launch_bounds__(WARP * WARPS)
    decode_deflate(const Byte* __restrict__ packed, const long long* __restrict__ table, int count,
                   Byte* plain, int room, int* failed) {
    __shared__ Codes codes[WARPS];
    __shared__ Match matches[WARPS][WARP];
    const int lane = threadIdx.x, number = blockIdx.x * WARPS + threadIdx.y;
    if (number >= count) return;
    const Chunk chunk = chunk_of(table, number);
    if (!chunk.length) return;
    Byte* out = plain + (long long)number * room;
    const int skipped = chunk.start % 4;
    const unsigned* words = reinterpret_cast<const unsigned*>(packed + chunk.start - skipped);
    Bits bits = {words, 0, unsigned((skipped + chunk.length + 3) / 4), words[0], 0, 0};
    bits.refill(), bits.drop(8 * skipped), bits.refill();
    const unsigned method = bits.take(8), flags = bits.take(8);
    const bool is_zlib = method % 16 == 8 && method < 128 && (256 * method + flags) % 31 == 0;
    int listed = is_zlib && !(flags & 32) ? WARP : -1;
    Progress so_far = {0, false, false};
    while (listed == WARP) {
        Match* own = matches[threadIdx.y];
        if (lane == 0) listed = list_matches(bits, codes[threadIdx.y], so_far, own, out, room);
        __syncwarp();
        listed = __shfl_sync(ALL_LANES, listed, 0);
        copy_matches(own, listed, out);
    }
    // From here, only the first lane's bits and progress count.
    unsigned checksum = 0;
    bits.drop(bits.count % 8), bits.refill();
    for (int i = 0; i < 4; ++i) checksum = checksum << 8 | bits.take(8);
    const bool is_sound = listed >= 0 && bits.used() <= 8 * (skipped + chunk.length);
    const int size = __shfl_sync(ALL_LANES, is_sound ? (int)so_far.at : -1, 0);

    // Adler-32: the sum of the bytes, and the sum of those sums after each byte.
    unsigned long long sum = 0, of_sums = 0;
    for (int i = lane; i < size; i += WARP)
        sum += out[i], of_sums += (unsigned long long)(size - i) * out[i];
    for (int step = WARP / 2; step; step /= 2) {
        sum += __shfl_down_sync(ALL_LANES, sum, step);
        of_sums += __shfl_down_sync(ALL_LANES, of_sums, step);
    }
    const unsigned found = (of_sums + size) % 65521 << 16 | (sum + 1) % 65521;
    if (lane == 0 && (size < chunk.needed || found != checksum)) atomicOr(failed, 1);
}
