// The device's side of the harness: it fills and poisons memory before a case, and checks it after.
//
// `fill_bits` is `Fill::bits` in src/tensor/fill.rs, and `Region` is written by src/cuda/region.rs.

using i64 = long long;
using u64 = unsigned long long;

enum Kind : u64 { NO_FILL, UNIFORM, REAL, RAMP, ROWS, LITERAL };
enum DType : u64 { F16, BF16, F32, F64, BOOL = 12 };

struct Axes {
    u64 rank, extent[8], stride[8];
};

// One mapping: a tensor with poison around it and in its gaps.
struct Region {
    u64 address, bytes;
    u64 first, span;  // in elements
    u64 size, dtype, poison;
    u64 guard_elements;  // whether a change to an element is a finding
    u64 kind, a, b, c;
    u64 table, patches, patch_count;  // word offsets into the buffer that holds the regions
    Axes nesting;                     // largest stride first; rank 0 if there are no gaps
};

// The lowest positions at which a region changed, in elements from its start.
struct Damage {
    u64 outside, inside;
};

__device__ u64 mix(u64 seed, u64 offset) {
    u64 z = seed + (offset + 1) * 0x9e3779b97f4a7c15ull;
    z = (z ^ z >> 30) * 0xbf58476d1ce4e5b9ull;
    z = (z ^ z >> 27) * 0x94d049bb133111ebull;
    return z ^ z >> 31;
}

__device__ u64 encode_float(u64 dtype, float value) {
    const unsigned bits = __float_as_uint(value);
    if (dtype == F32) return bits;
    if (dtype == BF16) return (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
    unsigned short half;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(half) : "f"(value));
    return half;
}

__device__ u64 encode_int(u64 dtype, i64 value) {
    if (dtype == F64) return __double_as_longlong((double)value);
    if (dtype < F64) return encode_float(dtype, (float)value);
    return dtype == BOOL ? value != 0 : value;
}

__device__ u64 fill_bits(const Region& r, const u64* words, u64 offset) {
#pragma unroll 1
    for (u64 i = 0; i < r.patch_count; ++i) {
        if (words[r.patches + 2 * i] == offset) return words[r.patches + 2 * i + 1];
    }
    const u64* table = words + r.table;
    switch (r.kind) {
        case UNIFORM: {  // a: seed, b: low, c: the number of values, where 0 stands for 2^64
            const u64 random = mix(r.a, offset);
            return encode_int(r.dtype, r.b + (r.c ? __umul64hi(random, r.c) : random));
        }
        case REAL: {  // a: seed, b: center, c: exponent
            const i64 random = mix(r.a, offset);
            const float scale = __uint_as_float((127 + (int)r.c) << 23);
            if (r.dtype == F64) {
                const double unit = (double)(random >> 11) * 0x1p-52;
                return __double_as_longlong(__dmul_rn(__dadd_rn((int)r.b, unit), scale));
            }
            const float unit = (float)(int)(random >> 40) * 0x1p-23f;
            return encode_float(r.dtype, __fmul_rn(__fadd_rn((int)r.b, unit), scale));
        }
        case RAMP:  // a: run, b: low, c: high - low
            return encode_int(r.dtype, r.b + min(offset / r.a, r.c));
        case ROWS: {  // a: columns, b: cells, c: step; the table has four words for each column
            const u64* column = table + 4 * (offset % r.a);
            const u64 cell = offset / r.a % r.b * r.c % r.b;
            const u64 origin = column[0], extent = column[1], pitch = column[2], inner_cells = column[3];
            return encode_int(r.dtype, origin + cell / inner_cells % extent * pitch);
        }
        default:  // a: the number of values
            return table[r.a == 1 ? 0 : offset % r.a];
    }
}

__device__ bool is_element(const Region& r, u64 offset) {
    if (offset >= r.span) return false;
#pragma unroll 1
    for (u64 axis = 0; axis < r.nesting.rank && offset > 0; ++axis) {
        const u64 stride = r.nesting.stride[axis];
        if (offset >= stride) offset -= min(offset / stride, r.nesting.extent[axis] - 1) * stride;
    }
    return r.nesting.rank == 0 || offset == 0;
}

// The eight bytes from element `position` on, as they should be. `seen` is what they are.
__device__ u64 due_word(const Region& r, const u64* words, u64 position, u64 seen, Damage* damage) {
    const u64 width = 8 * r.size, mask = ~0ull >> (64 - width);
    u64 word = 0;
#pragma unroll 1
    for (u64 shift = 0; shift < 64; shift += width, ++position) {
        const bool element = is_element(r, position - r.first);
        if (damage && element && !r.guard_elements) continue;
        const u64 due = mask & (element && r.kind != NO_FILL ? fill_bits(r, words, position - r.first) : r.poison);
        word |= due << shift;
        if (damage && (seen >> shift & mask) != due) {
            u64* lowest = element ? &damage->inside : &damage->outside;
            if (position < *(volatile u64*)lowest) atomicMin(lowest, position);
        }
    }
    return word;
}

// Grid row y writes region y or, given `damage`, compares it with what was written.
extern "C" __global__ void sweep(const u64* __restrict__ words, Damage* damage) {
    const Region& r = reinterpret_cast<const Region*>(words)[blockIdx.y];
    if (damage) damage += blockIdx.y;
    ulonglong2* const chunks = reinterpret_cast<ulonglong2*>(r.address);
    const u64 each = 16 / (unsigned)r.size, step = (u64)gridDim.x * blockDim.x;
#pragma unroll 1
    for (u64 i = (u64)blockIdx.x * blockDim.x + threadIdx.x; i < r.bytes / 16; i += step) {
        const u64 start = i * each, end = start + each;
        const bool outside = end <= r.first || start >= r.first + r.span;
        const bool within = start >= r.first && end <= r.first + r.span && r.nesting.rank == 0;
        // A kernel may write all of its output, so there is nothing to check there.
        if (damage && within && !r.guard_elements) continue;

        ulonglong2 chunk = damage ? chunks[i] : ulonglong2{r.poison, r.poison};
        if (!(outside || r.kind == NO_FILL) || chunk.x != r.poison || chunk.y != r.poison) {
            chunk.x = due_word(r, words, start, chunk.x, damage);
            chunk.y = due_word(r, words, start + each / 2, chunk.y, damage);
        }
        if (!damage) chunks[i] = chunk;
    }
}

// Copies `count` elements of a strided tensor, in row-major order from `start`, to `dense`.
extern "C" __global__ void gather(char* dense, const char* tensor, u64 size, u64 start, u64 count, Axes axes) {
    const u64 i = (u64)blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= count) return;
    u64 flat = start + i, offset = 0;
#pragma unroll
    for (int axis = 7; axis >= 0; --axis) {
        if (axis >= axes.rank) continue;
        offset += flat % axes.extent[axis] * axes.stride[axis];
        flat /= axes.extent[axis];
    }
    for (u64 byte = 0; byte < size; ++byte) dense[i * size + byte] = tensor[offset * size + byte];
}

// The range of 16-byte chunks that holds a region's tensor, if a kernel may write that.
__device__ ulonglong2 written_chunks(const Region& r) {
    const u64 start = r.first * r.size / 16, end = ((r.first + r.span) * r.size + 15) / 16;
    return {start, r.guard_elements ? start : end};
}

// Packs `damage`, and then those chunks of each region, for one download. Grid row y copies region y.
extern "C" __global__ void collect(const Region* regions, const Damage* damage, ulonglong2* packed) {
    __shared__ unsigned before;
    if (threadIdx.x == 0) before = gridDim.y;
    __syncthreads();
#pragma unroll 1
    for (unsigned earlier = threadIdx.x; earlier < blockIdx.y; earlier += blockDim.x) {
        const ulonglong2 range = written_chunks(regions[earlier]);
        atomicAdd(&before, (unsigned)(range.y - range.x));
    }
    __syncthreads();

    const unsigned thread = blockIdx.x * blockDim.x + threadIdx.x;
    if (thread == 0) packed[blockIdx.y] = {damage[blockIdx.y].outside, damage[blockIdx.y].inside};
    const ulonglong2 range = written_chunks(regions[blockIdx.y]);
    const ulonglong2* chunks = reinterpret_cast<const ulonglong2*>(regions[blockIdx.y].address);
#pragma unroll 1
    for (u64 i = range.x + thread; i < range.y; i += gridDim.x * blockDim.x) packed[before + i - range.x] = chunks[i];
}
