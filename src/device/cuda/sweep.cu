// The device's side of the harness: it fills and poisons memory before a case, and checks it after.
//
// `Region` is written by region.rs.

#include "fill.cuh"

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
    u64 period;                       // after which the fill starts again, or 0
    Axes nesting;                     // largest stride first; rank 0 if there are no gaps
};

// The lowest positions at which a region changed, in elements from its start.
struct Damage {
    u64 outside, inside;
};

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

// The storage offset of a row-major position.
__device__ u64 offset_of(u64 flat, const Axes& axes) {
    u64 offset = 0;
#pragma unroll
    for (int axis = 7; axis >= 0; --axis) {
        if (axis >= axes.rank) continue;
        offset += flat % axes.extent[axis] * axes.stride[axis];
        flat /= axes.extent[axis];
    }
    return offset;
}

// Copies `count` elements of a strided tensor, in row-major order from `start`, to `dense`.
extern "C" __global__ void gather(char* dense, const char* tensor, u64 size, u64 start, u64 count, Axes axes) {
    const u64 i = (u64)blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= count) return;
    const u64 offset = offset_of(start + i, axes);
    for (u64 byte = 0; byte < size; ++byte) dense[i * size + byte] = tensor[offset * size + byte];
}

// The first `length` positions along one axis of a tensor, in tiles of `slices`. A tile has `count` elements,
// and `inner` of them lie between two positions in row-major order, as `stride` do in storage.
struct Fold {
    u64 size, infinity, count, inner, stride, slices, length;
    Axes tile;
};

// Orders the bits of floats by value, with NaN last.
template <class T>
__device__ T rank(T bits, u64 infinity) {
    const T sign = T(1) << (8 * sizeof(T) - 1), magnitude = bits & ~sign;
    return !(bits & sign) || magnitude > infinity ? sign + magnitude : sign - 1 - magnitude;
}

template <class T>
__device__ void fold_as(void* extremes, const void* element, u64 repeats, const Fold& f) {
    const T* const first = (const T*)element;
    T least = *first, greatest = least;
#pragma unroll 8
    for (u64 repeat = 1; repeat < repeats; ++repeat) {
        const T bits = first[repeat * f.slices * f.stride];
        if (rank(bits, f.infinity) < rank(least, f.infinity)) least = bits;
        if (rank(bits, f.infinity) > rank(greatest, f.infinity)) greatest = bits;
    }
    ((T*)extremes)[0] = least;
    ((T*)extremes)[f.count] = greatest;
}

// Writes the least value that each position of the tile has in any repeat, and then the greatest.
extern "C" __global__ void fold(char* extremes, const char* tensor, const Fold f) {
    const u64 i = (u64)blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= f.count) return;
    const u64 repeats = (f.length - 1 - i / f.inner % f.slices) / f.slices + 1;
    extremes += i * f.size, tensor += offset_of(i, f.tile) * f.size;
    switch (f.size) {
        case 1: return fold_as<unsigned char>(extremes, tensor, repeats, f);
        case 2: return fold_as<unsigned short>(extremes, tensor, repeats, f);
        case 4: return fold_as<unsigned>(extremes, tensor, repeats, f);
        default: return fold_as<u64>(extremes, tensor, repeats, f);
    }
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
