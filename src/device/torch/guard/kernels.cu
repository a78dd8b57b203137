// The guard allocator's kernels. Both report the lowest address at which a byte has changed.

#include "../../cuda/fill.cuh"

// The storage behind one input, gaps included.
struct Input {
    u64 address, span;  // the span is in elements
    const u64* words;
    u64 size, dtype;
    u64 kind, a, b, c;
    u64 table, patches, patch_count;  // offsets into `words`
    u64 period;
};

constexpr int RANGES = 32;

struct Ranges {
    struct {
        u64 start, end, pattern;
    } each[RANGES];
};

__device__ void report(u64* lowest, u64 address) {
    if (address < *(volatile u64*)lowest) atomicMin(lowest, address);
}

template <class T>
__device__ void fill_as(const Input& input, u64* lowest) {
    T* const elements = reinterpret_cast<T*>(input.address);
#pragma unroll 1
    for (u64 i = (u64)blockIdx.x * blockDim.x + threadIdx.x; i < input.span; i += (u64)gridDim.x * blockDim.x) {
        const T due = fill_bits(input, input.words, i);
        if (!lowest) {
            elements[i] = due;
        } else if (elements[i] != due) {
            return report(lowest, (u64)&elements[i]);
        }
    }
}

// Writes the input or, given `lowest`, compares it with what was written.
extern "C" __global__ void fill(const Input input, u64* lowest) {
    switch (input.size) {
        case 1: return fill_as<unsigned char>(input, lowest);
        case 2: return fill_as<unsigned short>(input, lowest);
        case 4: return fill_as<unsigned>(input, lowest);
        default: return fill_as<u64>(input, lowest);
    }
}

// Grid row y checks that range y still holds its 16-bit pattern.
extern "C" __global__ void scan(const Ranges ranges, u64* lowest) {
    const u64 start = ranges.each[blockIdx.y].start, end = ranges.each[blockIdx.y].end;
    const u64 due = ranges.each[blockIdx.y].pattern * 0x0001000100010001ull;
    const u64 first = start / 8 * 8 + 8 * ((u64)blockIdx.x * blockDim.x + threadIdx.x);
    for (u64 word = first; word < end; word += 8ull * gridDim.x * blockDim.x) {
        u64 changed = *reinterpret_cast<const u64*>(word) ^ due;
        for (u64 byte = word; changed; changed >>= 8, ++byte) {
            if ((changed & 0xff) && byte >= start && byte < end) return report(lowest, byte);
        }
    }
}
