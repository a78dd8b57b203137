// Softmax over rows, one block to a row.
#include <math.h>

#include "../common.cuh"

// Every thread gets the result. The block is a whole number of warps.
template <typename Combine>
__device__ float block_reduce(float value, float identity, Combine combine) {
    __shared__ float of_warp[32];
    const int lane = threadIdx.x % 32;
    for (int step = 16; step > 0; step /= 2) value = combine(value, __shfl_xor_sync(ALL_LANES, value, step));
    if (blockDim.x == 32) return value;

    __syncthreads();  // The previous reduction may still be reading.
    if (lane == 0) of_warp[threadIdx.x / 32] = value;
    __syncthreads();
    value = lane < blockDim.x / 32 ? of_warp[lane] : identity;
    for (int step = 16; step > 0; step /= 2) value = combine(value, __shfl_xor_sync(ALL_LANES, value, step));
    return value;
}

extern "C" __global__ void __launch_bounds__(1024)
    softmax(View<float, 2> y, View<const float, 2> x, i64 rows, i64 cols) {
    for (i64 row = blockIdx.x; row < rows; row += gridDim.x) {
        float peak = -INFINITY;
        for (i64 col = threadIdx.x; col < cols; col += blockDim.x) peak = fmaxf(peak, x(row, col));
        peak = block_reduce(peak, -INFINITY, [](float a, float b) { return fmaxf(a, b); });

        float sum = 0.0f;
        for (i64 col = threadIdx.x; col < cols; col += blockDim.x) sum += expf(x(row, col) - peak);
        sum = block_reduce(sum, 0.0f, [](float a, float b) { return a + b; });

        for (i64 col = threadIdx.x; col < cols; col += blockDim.x) y(row, col) = expf(x(row, col) - peak) / sum;
    }
}
