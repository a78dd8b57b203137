// An inclusive scan, one block to a row and one tile at a time.
#include "../common.cuh"

template <typename W>
__device__ W warp_scan(W value) {
    ROLLED for (int step = 1; step < 32; step *= 2) {
        const W earlier = __shfl_up_sync(ALL_LANES, value, step);
        if (threadIdx.x % 32 >= step) value += earlier;
    }
    return value;
}

template <typename T>
__global__ void __launch_bounds__(1024) cumsum(View<T, 2> y, View<const T, 2> x, i64 rows, i64 cols) {
    using W = Wide<T>;
    __shared__ W of_warp[32];
    const int lane = threadIdx.x % 32, warp = threadIdx.x / 32, warps = blockDim.x / 32;
    ROLLED for (i64 row = blockIdx.x; row < rows; row += gridDim.x) {
        W carry = 0;
        ROLLED for (i64 tile = 0; tile < cols; tile += blockDim.x) {
            const i64 col = tile + threadIdx.x;
            const W within = warp_scan(col < cols ? widen(x(row, col)) : 0);
            if (lane == 31) of_warp[warp] = within;
            __syncthreads();
            const W across = warp_scan(lane < warps ? of_warp[lane] : 0);
            __syncthreads();  // The next tile overwrites `of_warp`.

            const W before = __shfl_sync(ALL_LANES, across, max(warp - 1, 0));
            if (col < cols) y(row, col) = carry + (warp > 0 ? before : 0) + within;
            carry += __shfl_sync(ALL_LANES, across, 31);
        }
    }
}
UP_TO_F64(cumsum);
