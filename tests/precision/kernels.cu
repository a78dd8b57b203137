// Sound and unsound ways to compute the same ops. One thread has a row, and sums it in order.
// arch: compute_80
#include <cuda_fp16.h>
#include <math.h>

#define EACH(i, count) _Pragma("unroll 1") for (long long i = 0; i < (count); ++i)

extern "C" __global__ void softmax_without_maximum(float* y, const float* x, int cols) {
    x += (long long)blockIdx.x * cols, y += (long long)blockIdx.x * cols;
    float sum = 0;
    EACH(i, cols) sum += expf(x[i]);
    EACH(i, cols) y[i] = expf(x[i]) / sum;
}

// Sound on finite values. A row that starts with -inf turns into NaN.
extern "C" __global__ void softmax_online(float* y, const float* x, int cols) {
    x += (long long)blockIdx.x * cols, y += (long long)blockIdx.x * cols;
    float peak = -INFINITY, sum = 0;
    EACH(i, cols) {
        const float higher = fmaxf(peak, x[i]);
        sum = sum * __expf(peak - higher) + __expf(x[i] - higher);
        peak = higher;
    }
    EACH(i, cols) y[i] = __expf(x[i] - peak) * __frcp_rn(sum);
}

extern "C" __global__ void norm_by_squares(float* y, const float* x, int cols) {
    x += (long long)blockIdx.x * cols, y += (long long)blockIdx.x * cols;
    float sum = 0, squares = 0;
    EACH(i, cols) sum += x[i], squares += x[i] * x[i];
    const float mean = sum / cols, rstd = rsqrtf(fmaxf(squares / cols - mean * mean, 0) + 1e-5f);
    EACH(i, cols) y[i] = (x[i] - mean) * rstd;
}

extern "C" __global__ void norm_by_welford(float* y, const float* x, int cols) {
    x += (long long)blockIdx.x * cols, y += (long long)blockIdx.x * cols;
    float mean = 0, squares = 0;
    EACH(i, cols) {
        const float distance = x[i] - mean;
        mean += distance / (i + 1);
        squares += distance * (x[i] - mean);
    }
    const float rstd = rsqrtf(squares / cols + 1e-5f), shift = -mean * rstd;
    EACH(i, cols) y[i] = x[i] * rstd + shift;
}

extern "C" __global__ void sum_in_f16(__half* y, const __half* x, int length) {
    __half sum = 0.0f;
    EACH(i, length) sum += x[(long long)blockIdx.x * length + i];
    y[blockIdx.x] = sum;
}

extern "C" __global__ void sum_in_f32(__half* y, const __half* x, int length) {
    float sum = 0;
    EACH(i, length) sum += (float)x[(long long)blockIdx.x * length + i];
    y[blockIdx.x] = sum;
}

// These two have one row of a, and a block to each column of b.
extern "C" __global__ void product_in_tf32(float* c, const float* a, const float* b, int k) {
    const auto cut = [](float x) { return __uint_as_float(__float_as_uint(x) & 0xffffe000); };
    float sum = 0;
    EACH(i, k) sum += cut(a[i]) * cut(b[i * gridDim.x + blockIdx.x]);
    c[blockIdx.x] = sum;
}

// As in a Winograd convolution, a neighbour's terms are mixed in and cancel later.
extern "C" __global__ void product_by_transform(float* c, const float* a, const float* b, int k) {
    float sum = 0;
    EACH(i, k) {
        const float left = a[i], right = b[i * gridDim.x + blockIdx.x], other = b[i * gridDim.x] / 3;
        sum += left * (right + other) - left * other;
    }
    c[blockIdx.x] = sum;
}

extern "C" __global__ void gelu_by_hardware(float* y, const float* x) {
    const float value = x[blockIdx.x];
    float step = 0.7978845608f * (value + 0.044715f * value * value * value);
    // The hardware's tanh has eleven good bits. Cutting it makes every device as coarse as that.
    asm("tanh.approx.f32 %0, %0;" : "+f"(step));
    y[blockIdx.x] = 0.5f * value * (1 + __uint_as_float(__float_as_uint(step) & 0xfffff800));
}

extern "C" __global__ void relu_by_fmax(float* y, const float* x) { y[blockIdx.x] = fmaxf(x[blockIdx.x], 0); }

extern "C" __global__ void copy_by_adding(float* y, const float* x) { y[blockIdx.x] = __fadd_rn(x[blockIdx.x], 0); }

extern "C" __global__ void copy_by_flushing(float* y, const float* x) {
    asm("mul.ftz.f32 %0, %1, 1.0;" : "=f"(y[blockIdx.x]) : "f"(x[blockIdx.x]));
}
