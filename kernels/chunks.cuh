// What the decoders share. They take many compressed chunks of an image in one launch.
//
// A decoder trusts nothing that it reads: it checks every bound, and on any doubt it only sets
// `failed`. The host then decodes those chunks again, and says what is wrong with them.
#pragma once

typedef unsigned char Byte;
constexpr int WARP = 32;
constexpr unsigned ALL_LANES = 0xffffffffu;

// A row of the table of chunks, as `io/images/packed.py` makes it.
struct Chunk {
    long long start, length;  // of its compressed bytes; a length of 0 means a blank chunk
    long long needed;         // decoded bytes: the last strip of an image may be short
    long long channel, y, x;  // where it goes; it may begin above or left of the window
};

__device__ inline Chunk chunk_of(const long long* table, int number) {
    const long long* row = table + 6LL * number;
    return {row[0], row[1], row[2], row[3], row[4], row[5]};
}
