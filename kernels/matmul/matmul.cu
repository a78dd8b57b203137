// A batched matrix product. Each block computes one tile of c from tiles in shared memory.
#include "../common.cuh"

constexpr int TILE = 16;

template <typename T>
__global__ void matmul(View<T, 3> c, View<const T, 3> a, View<const T, 3> b, const T* bias, i64 m, i64 n, i64 k) {
    using W = Wide<T>;
    __shared__ W of_a[TILE][TILE], of_b[TILE][TILE];
    const int tx = threadIdx.x, ty = threadIdx.y;
    i64 batch = blockIdx.x;
    const i64 col = take(batch, (n + TILE - 1) / TILE) * TILE + tx;
    const i64 row = take(batch, (m + TILE - 1) / TILE) * TILE + ty;

    W sum = 0;
    ROLLED for (i64 start = 0; start < k; start += TILE) {
        of_a[ty][tx] = row < m && start + tx < k ? widen(a(batch, row, start + tx)) : 0;
        of_b[ty][tx] = col < n && start + ty < k ? widen(b(batch, start + ty, col)) : 0;
        __syncthreads();
#pragma unroll
        for (int i = 0; i < TILE; ++i) sum += of_a[ty][i] * of_b[i][tx];
        __syncthreads();
    }
    if (row < m && col < n) c(batch, row, col) = sum + widen(bias[col]);
}
UP_TO_F64(matmul);
