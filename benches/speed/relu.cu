// A kernel that memory alone limits, so that any cost of the guards shows.
extern "C" __global__ void relu(float* y, const float* x, long long n) {
    const long long i = (long long)blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] = x[i] < 0 ? 0 : x[i];
}

// The same, with the commonest out-of-bounds bug.
extern "C" __global__ void relu_overrun(float* y, const float* x, long long n) {
    const long long i = (long long)blockIdx.x * blockDim.x + threadIdx.x;
    if (i <= n) y[i] = x[i] < 0 ? 0 : x[i];
}

void launch_relu(float* y, const float* x, long long n) {
    if (n > 0) relu<<<(n + 255) / 256, 256>>>(y, x, n);
}
