// A softmax over each row of a matrix, with one block for each row. It has one bug.
constexpr int THREADS = 256;

// Combines one value from each thread, and gives every thread the result.
template <typename Combine>
__device__ float block_reduce(float value, Combine combine) {
    __shared__ float partial[THREADS / 32];
    for (int lanes = 16; lanes > 0; lanes /= 2) {
        value = combine(value, __shfl_xor_sync(0xffffffff, value, lanes));
    }
    if (threadIdx.x % 32 == 0) partial[threadIdx.x / 32] = value;
    __syncthreads();
    value = partial[0];
    for (int warp = 1; warp < THREADS / 32; warp++) value = combine(value, partial[warp]);
    return value;
}

__device__ float larger(float a, float b) { return fmaxf(a, b); }
__device__ float add(float a, float b) { return a + b; }

__global__ void softmax_rows(float* y, const float* x, long long rows, long long cols) {
    for (long long row = blockIdx.x; row < rows; row += gridDim.x) {
        const float* in = x + row * cols;
        float* out = y + row * cols;

        float peak = -INFINITY;
        for (long long col = threadIdx.x; col < cols; col += THREADS) peak = fmaxf(peak, in[col]);
        peak = block_reduce(peak, larger);

        float sum = 0;
        for (long long col = threadIdx.x; col < cols; col += THREADS) sum += expf(in[col] - peak);
        sum = block_reduce(sum, add);

        for (long long col = threadIdx.x; col < cols; col += THREADS) out[col] = expf(in[col] - peak) / sum;
    }
}

void softmax(float* y, const float* x, long long rows, long long cols) {
    softmax_rows<<<rows < 65536 ? rows : 65536, THREADS>>>(y, x, rows, cols);
}
