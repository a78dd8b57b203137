// BUG: each pass of the plane loops adds its offset to pointers that already hold the last one.
#include "../../max_pool1d/pool.cuh"

extern "C" __global__ void find_indices(i64* indices, View<const float, 3> x, Pool pool) {
    Winner<float> best;
    if (find_winner(best, x, pool)) indices[thread_number()] = best.position;
}

// One thread to a position. Grid y and z stop at 65535, so blocks loop over the remaining planes.
extern "C" __global__ void gather_gradient(float* grad_x, const float* grad_y, const i64* indices, Pool pool) {
    const i64 position = thread_number();
    if (position >= pool.length) return;
    const i64 earliest = position + pool.padding - (i64)pool.dilation * (pool.kernel - 1);
    const i64 first = earliest > 0 ? (earliest + pool.stride - 1) / pool.stride : 0;
    const i64 end = min((position + pool.padding) / pool.stride + 1, pool.out_length);

    for (i64 n = blockIdx.z; n < pool.batch; n += gridDim.z) {
        for (i64 channel = blockIdx.y; channel < pool.channels; channel += gridDim.y) {
            const i64 plane = n * pool.channels + channel;
            grad_x += plane * pool.length;
            grad_y += plane * pool.out_length;
            indices += plane * pool.out_length;

            float sum = 0.0f;
#pragma unroll 1
            for (i64 window = first; window < end; ++window) {
                if (indices[window] == position) sum += grad_y[window];
            }
            grad_x[position] = sum;
        }
    }
}
