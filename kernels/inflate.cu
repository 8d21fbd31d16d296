// Deflate with zlib's header and checksum (RFC 1950 and 1951), a chunk to a block of threads.
//
// Where a Huffman code begins is known only once the one before it is read. But a decoder that
// starts at a wrong bit soon falls into step with the true codes. So each thread decodes its own
// stretch of bits from a guess, and again from where its neighbour ended, until they agree. Then
// each knows where its bytes belong. Repeats are filled in last, a byte to a thread.
#include "chunks.cuh"

constexpr int THREADS = 256;
constexpr int EACH = 9;  // words in a thread's stretch; an odd number spreads them over the banks
constexpr int SLOTS = 14336;  // the most bytes that one round makes
constexpr int PASSES = 8;     // then a round goes on with the threads that agree so far
constexpr int LONGEST = 15, LITERALS = 288, DISTANCES = 32, LONGEST_REPEAT = 258;
constexpr int NO_CODE = 999 * 16;

// An entry is symbol * 16 + length. Codes of up to FAST bits are found in one look-up.
template <int FAST, int SYMBOLS>
struct Code {
    unsigned short fast[1 << FAST], sorted[SYMBOLS];
    unsigned count[LONGEST + 1], first[LONGEST + 1], start[LONGEST + 1];  // by length

    __device__ int search(unsigned bits, int shortest, int longest) const {
#pragma unroll 1
        for (int n = shortest; n <= longest; ++n) {
            const unsigned k = (__brev(bits) >> (32 - n)) - first[n];
            if (k < count[n]) return sorted[start[n] + k] * 16 + n;
        }
        return NO_CODE;
    }

    __device__ int entry(unsigned bits) const {
        const int found = fast[bits & ((1 << FAST) - 1)];
        return found == NO_CODE ? search(bits, FAST + 1, LONGEST) : found;
    }

    // By all threads together.
    __device__ bool build(const Byte* lengths, int symbols) {
        const int thread = threadIdx.x;
        if (thread <= LONGEST) count[thread] = 0;
        __syncthreads();
        for (int s = thread; s < symbols; s += THREADS) atomicAdd(count + lengths[s], 1u);
        __syncthreads();
        bool fits = true;
        for (unsigned n = 1, code = 0, place = 0; thread == 0 && n <= LONGEST; ++n, code *= 2) {
            first[n] = code, start[n] = place;
            code += count[n], place += count[n];
            fits = fits && code <= 1u << n;
        }
        if (__syncthreads_or(!fits)) return false;
        for (int s = thread; s < symbols; s += THREADS) {
            int rank = 0;
            for (int other = 0; other < s; ++other) rank += lengths[other] == lengths[s];
            if (lengths[s]) sorted[start[lengths[s]] + rank] = s;
        }
        __syncthreads();
        for (int i = thread; i < 1 << FAST; i += THREADS) fast[i] = search(i, 1, FAST);
        __syncthreads();
        return true;
    }
};

enum Ending { GOES_ON, END_OF_BLOCK, DAMAGED };

struct Walk {
    int bit, size;
    Ending ending;
};

// What the threads share. Bits are counted from the first of `words`.
struct Decoder {
    unsigned words[THREADS * EACH + 4];
    unsigned short slots[SLOTS];  // a byte; or 255 plus how far back the same byte lies
    Code<10, LITERALS> literal;
    Code<8, DISTANCES> distance;  // also serves for the code that the lengths are written in
    Byte lengths[LITERALS + DISTANCES];
    int ends[THREADS], of_warps[THREADS / WARP], agreed;
    Walk last;

    __device__ void load(const unsigned* from, long long count) {
        __syncthreads();
        for (int i = threadIdx.x; i < THREADS * EACH + 4; i += THREADS)
            words[i] = i < count ? from[i] : 0;
        __syncthreads();
    }

    __device__ unsigned peek(int bit) const {
        return __funnelshift_r(words[bit >> 5], words[(bit >> 5) + 1], bit);
    }

    __device__ unsigned take(int& bit, int n) const {
        return peek((bit += n) - n) & ((1u << n) - 1);
    }

    // By one thread: the lengths of both codes, which are themselves coded.
    __device__ Walk read_lengths(int bit, int count) {
        for (int i = 0; i < count;) {
            const int entry = distance.entry(peek(bit)), s = entry >> 4;
            if (s > 18 || (s == 16 && i == 0)) return {bit, 0, DAMAGED};
            bit += entry & 15;
            const int length = s < 16 ? s : s == 16 ? lengths[i - 1] : 0;
            int times = s < 16 ? 1 : s < 18 ? 3 + take(bit, s - 14) : 11 + take(bit, 7);
            if (i + times > count) return {bit, 0, DAMAGED};
            while (times--) lengths[i++] = length;
        }
        return {bit, 0, GOES_ON};
    }

    __device__ bool read_codes(int& bit, bool are_fixed) {
        const int thread = threadIdx.x;
        int literals = LITERALS, distances = DISTANCES;
        if (are_fixed) {
            for (int i = thread; i < LITERALS + DISTANCES; i += THREADS)
                lengths[i] = i < 144 ? 8 : i < 256 ? 9 : i < 280 ? 7 : i < LITERALS ? 8 : 5;
        } else {
            literals = 257 + take(bit, 5), distances = 1 + take(bit, 5);
            const int given = 4 + take(bit, 4), i = thread;
            if (i < 19)  // in the order 16, 17, 18, 0, 8, 7, 9, 6 ... 1, 15
                lengths[i < 3 ? 16 + i : i == 3 ? 0 : i % 2 ? 9 - i / 2 : 6 + i / 2] =
                    i < given ? peek(bit + 3 * i) & 7 : 0;
            if (!distance.build(lengths, 19)) return false;
            if (thread == 0) last = read_lengths(bit + 3 * given, literals + distances);
            __syncthreads();
            if (last.ending == DAMAGED) return false;
            bit = last.bit;
        }
        return literal.build(lengths, literals) && distance.build(lengths + literals, distances);
    }

    // Decodes the codes that begin before `limit`. It writes from slot `at` on, or only counts.
    template <bool WRITES>
    __device__ Walk walk(int bit, int limit, int at) {
        while (bit < limit && (!WRITES || at < SLOTS - LONGEST_REPEAT)) {
            int entry = literal.entry(peek(bit)), s = entry >> 4;
            bit += entry & 15;
            if (s < 256) {
                if (WRITES) slots[at] = s;
                ++at;
                continue;
            }
            if (s == 256 || s > 285) return {bit, at, s == 256 ? END_OF_BLOCK : DAMAGED};
            s -= 257;
            int more = s == 28 ? 0 : max(s / 4 - 1, 0);
            const int least = 3 + (s == 28 ? 255 : s < 4 ? s : (4 + s % 4) << more);
            const int length = least + take(bit, more);
            const unsigned bits = peek(bit);
            entry = distance.entry(bits), s = entry >> 4;
            if (s > 29) return {bit, at, DAMAGED};
            more = max(s / 2 - 1, 0), bit += (entry & 15) + more;
            if (WRITES) {
                const int extra = bits >> (entry & 15) & ((1 << more) - 1);
                const int period = 1 + (s < 2 ? s : (2 + s % 2) << more) + extra;
                // A repeat that overlaps itself points to before its start, to keep chains short.
                for (int i = 0, back = period; i < length; ++i)
                    slots[at + i] = 255 + (back += i == back ? period : 0);
            }
            at += length;
        }
        return {bit, at, GOES_ON};
    }

    // Fills the slots from `bit` on, with codes that begin before `end`.
    __device__ Walk round(int bit, int end) {
        const int thread = threadIdx.x, limit = min(32 * EACH * (thread + 1), end);
        int start = thread ? 32 * EACH * thread : bit, size = 0;
        bool is_stale = true, follows = false;
        if (thread == 0) agreed = THREADS;
        for (int pass = 0; pass < PASSES; ++pass) {
            if (is_stale) {
                const Walk own = walk<false>(start, limit, 0);
                size = own.size, ends[thread] = own.ending == GOES_ON && limit < end ? own.bit : -1;
            }
            __syncthreads();
            const int before = thread ? ends[thread - 1] : start;
            follows = before == start, is_stale = !follows && before >= 0;
            if (is_stale) start = before;
            if (!__syncthreads_or(is_stale)) break;
        }
        int total = 0;
        const int at = sum_before(size, total, of_warps);
        if (!follows || at >= SLOTS - LONGEST_REPEAT) atomicMin(&agreed, thread);
        __syncthreads();
        if (thread < agreed) {
            const Walk own = walk<true>(start, limit, at);
            if (thread == agreed - 1) last = own;
        }
        __syncthreads();
        return last;
    }

    // Slots to bytes, a band at a time. What lies before a band is in `out` already.
    __device__ bool resolve(Byte* out, int made, int size) const {
        constexpr int AHEAD = 4;  // loads in flight for each thread, to hide their latency
        for (int band = 0; band < size; band += AHEAD * THREADS) {
            int values[AHEAD];
            bool is_sound = true;
#pragma unroll
            for (int k = 0; k < AHEAD; ++k) {
                int from = band + k * THREADS + threadIdx.x, slot = from < size ? slots[from] : 0;
                while (slot > 255 && (from -= slot - 255) >= band) slot = slots[from];
                is_sound = is_sound && made + from >= 0;
                values[k] = slot > 255 && is_sound ? out[made + from] : slot;
            }
#pragma unroll
            for (int k = 0; k < AHEAD; ++k)
                if (const int to = band + k * THREADS + threadIdx.x; to < size)
                    out[made + to] = values[k];
            if (__syncthreads_or(!is_sound)) return false;
        }
        return true;
    }
};

// The number of bytes that the blocks make, or -1. `bit` moves from the first block to their end.
__device__ inline int inflate(Decoder& decoder, const unsigned* words, int& bit, int end, Byte* out,
                              int room) {
    int made = 0;
    for (bool is_last = false, is_in_block = false; is_in_block || !is_last;) {
        if (bit >= end) return -1;
        const int base = bit / 32 * 32;
        decoder.load(words + base / 32, (end - base + 31) / 32);
        int own = bit - base;
        if (is_in_block) {
            const Walk found = decoder.round(own, end - base);
            if (found.ending == DAMAGED || found.size > room - made) return -1;
            if (!decoder.resolve(out, made, found.size)) return -1;
            made += found.size, own = found.bit, is_in_block = found.ending == GOES_ON;
        } else if (is_last = decoder.take(own, 1); const int kind = decoder.take(own, 2)) {
            if (kind == 3 || !decoder.read_codes(own, kind == 1)) return -1;
            is_in_block = true;
        } else {  // stored as it is
            own = (own + 7) / 8 * 8;
            const int length = decoder.take(own, 16), opposite = decoder.take(own, 16);
            if (length + opposite != 0xffff || length > room - made) return -1;
            if (base + own + 8 * length > end) return -1;
            const Byte* from = reinterpret_cast<const Byte*>(words) + (base + own) / 8;
            for (int i = threadIdx.x; i < length; i += THREADS) out[made + i] = from[i];
            made += length, own += 8 * length;
        }
        bit = base + own;
    }
    return made;
}

// `packed` ends on a whole word. Each chunk has `room` bytes of `plain`.
extern "C" __global__ void __launch_bounds__(THREADS, 5)
    decode_deflate(const Byte* __restrict__ packed, const long long* __restrict__ table,
                   Byte* plain, int room, int* failed) {
    __shared__ Decoder decoder;
    const Chunk chunk = chunk_of(table, blockIdx.x);
    if (!chunk.length) return;
    Byte* out = plain + (long long)blockIdx.x * room;
    const int skipped = chunk.start % 4;
    const Byte* in = packed + chunk.start;
    int bit = 8 * (skipped + 2), size = -1;
    if (chunk.length > 6 && chunk.length < LONGEST_CHUNK && in[0] % 16 == 8 && in[0] < 128 &&
        (256 * in[0] + in[1]) % 31 == 0 && !(in[1] & 32))
        size = inflate(decoder, reinterpret_cast<const unsigned*>(in - skipped), bit,
                       8 * (skipped + chunk.length), out, room);
    const int tail = (bit + 7) / 8 - skipped;
    if (size < chunk.needed || tail + 4 > chunk.length) {
        if (threadIdx.x == 0) atomicOr(failed, 1);
        return;
    }
    __syncthreads();

    // Adler-32: the sum of the bytes, and the sum of those sums after each byte.
    constexpr int PRIME = 65521;
    unsigned long long own_sum = 0, own_of_sums = 0;
#pragma unroll 8
    for (int i = threadIdx.x; i < size; i += THREADS)
        own_sum += out[i], own_of_sums += (unsigned long long)unsigned(size - i) * out[i];
    int sum = 1, of_sums = size;
    sum_before(own_sum % PRIME, sum, decoder.of_warps);
    sum_before(own_of_sums % PRIME, of_sums, decoder.of_warps);
    const bool is_right = of_sums % PRIME == 256 * in[tail] + in[tail + 1] &&
                          sum % PRIME == 256 * in[tail + 2] + in[tail + 3];
    if (threadIdx.x == 0 && !is_right) atomicOr(failed, 1);
}
