// Reductions over a block that is a whole number of warps. Every thread gets the result.
#pragma once

#include "common.cuh"

template <typename V>
__device__ V exchange(V value, int step) {
    return __shfl_xor_sync(ALL_LANES, value, step);
}

template <typename V, typename Combine>
__device__ V warp_reduce(V value, Combine combine) {
    ROLLED for (int step = 16; step > 0; step /= 2) value = combine(value, exchange(value, step));
    return value;
}

template <typename V, typename Combine>
__device__ V block_reduce(V value, V identity, Combine combine) {
    __shared__ V of_warp[32];
    const int lane = threadIdx.x % 32;
    value = warp_reduce(value, combine);
    if (blockDim.x == 32) return value;

    __syncthreads();  // The previous reduction may still be reading.
    if (lane == 0) of_warp[threadIdx.x / 32] = value;
    __syncthreads();
    return warp_reduce(lane < blockDim.x / 32 ? of_warp[lane] : identity, combine);
}

template <typename W>
__device__ W block_sum(W value) {
    return block_reduce(value, W(0), [](W a, W b) { return a + b; });
}

// Ignores NaN.
template <typename W>
__device__ W block_max(W value) {
    return block_reduce(value, W(-INFINITY), [](W a, W b) { return fmax(a, b); });
}

// The sum of term(i) for i < count.
template <typename W, typename Term>
__device__ W sum_of(i64 count, Term term) {
    W sum = 0;
    ROLLED for (i64 i = threadIdx.x; i < count; i += blockDim.x) sum += term(i);
    return block_sum(sum);
}

// The greatest term(i) for i < count.
template <typename W, typename Term>
__device__ W max_of(i64 count, Term term) {
    W peak = -INFINITY;
    ROLLED for (i64 i = threadIdx.x; i < count; i += blockDim.x) peak = fmax(peak, term(i));
    return block_max(peak);
}

// A value and its position, or nothing if that is negative.
template <typename W>
struct Ranked {
    W value;
    i64 position;

    // NaN is the greatest value, and the earlier position wins a tie.
    __device__ bool beats(Ranked other, bool largest) const {
        if (position < 0 || other.position < 0) return position >= 0;
        const bool above = value > other.value || (isnan(value) && !isnan(other.value));
        const bool below = value < other.value || (!isnan(value) && isnan(other.value));
        return above == below ? position < other.position : above == largest;
    }
};

template <typename W>
__device__ Ranked<W> exchange(Ranked<W> ranked, int step) {
    return {exchange(ranked.value, step), exchange(ranked.position, step)};
}

template <typename W>
__device__ Ranked<W> block_best(Ranked<W> mine, bool largest) {
    return block_reduce(mine, Ranked<W>{0, -1}, [=](Ranked<W> a, Ranked<W> b) { return b.beats(a, largest) ? b : a; });
}
