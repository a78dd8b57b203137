// The Euclidean norm of each row, one warp to a row.
extern "C" __global__ void row_norm(float* y, const float* x, int rows, long long cols) {
    const long long row = blockIdx.x;
    if (row >= rows) return;
    float sum = 0.0f;
    for (long long col = threadIdx.x; col < cols; col += 32) sum += x[row * cols + col] * x[row * cols + col];
    for (int step = 16; step > 0; step /= 2) sum += __shfl_down_sync(0xffffffff, sum, step);
    if (threadIdx.x == 0) y[row] = sqrtf(sum);
}
