// Small kernels for the conformance suite: a faulty one for each kind of finding, and correct ones
// that look suspicious. Most copy x to y, or put its maximum in y[0].
//
// A comment `FAULT: name` marks the line that a finding for that kernel must point at.
#include <assert.h>
#include <math.h>

#define KERNEL(name) extern "C" __global__ void name(float* y, float* x, float* scratch, int n)

__device__ int number() { return blockIdx.x * blockDim.x + threadIdx.x; }

KERNEL(copy) {
    const int i = number();
    if (i < n) y[i] = x[i];
}

KERNEL(copy_float4) {
    const int i = number();
    if (4 * i + 3 < n) {
        reinterpret_cast<float4*>(y)[i] = reinterpret_cast<const float4*>(x)[i];
    } else {
        for (int j = 4 * i; j < n; ++j) y[j] = x[j];
    }
}

KERNEL(copy_overrun) {
    const int i = number();
    if (i <= n) y[i] = x[i];  // FAULT: copy_overrun
}

KERNEL(max_overrun) {
    if (number() > 0) return;
    float best = -INFINITY;
#pragma unroll 1
    for (int i = 0; i <= n; ++i) best = fmaxf(best, x[i]);  // FAULT: max_overrun
    y[0] = best;
}

KERNEL(write_before_start) {
    const int i = number();
    if (i < n) y[i] = x[i];
    if (i == 40 && i < n) y[-1] = 0.0f;  // FAULT: write_before_start
}

KERNEL(write_far_away) {
    const int i = number();
    if (i < n) y[i] = x[i];
    if (i == 40 && i < n) y[-(1ll << 31)] = 0.0f;  // FAULT: write_far_away
}

KERNEL(misaligned) {
    const int i = number();
    if (i < n) y[i] = x[i];
    if (i == 0 && n >= 5) {
        *reinterpret_cast<float4*>(scratch) = *reinterpret_cast<const float4*>(x + 1);  // FAULT: misaligned
    }
}

KERNEL(wrong_value) {
    const int i = number();
    if (i < n) y[i] = x[i] + (i == 40);
}

KERNEL(skips_last) {
    const int i = number();
    if (i < n - (n > 32)) y[i] = x[i];
}

KERNEL(modifies_input) {
    const int i = number();
    if (i >= n) return;
    const float value = x[i];
    y[i] = value;
    if (i == 40) x[i] = value + 1.0f;  // FAULT: modifies_input
}

KERNEL(asserts) {
    const int i = number();
    assert(i > 0 || n <= 40);  // FAULT: asserts
    if (i < n) y[i] = x[i];
}

KERNEL(traps) {
    const int i = number();
    if (i == 0 && n > 40) __trap();  // FAULT: traps
    if (i < n) y[i] = x[i];
}

KERNEL(two_bugs) {
    const int i = number();
    if (i < n) y[i] = x[i] + (n == 3);
    if (i == 0 && n > 256) y[n] = 0.0f;
}

__device__ unsigned long long nanoseconds() {
    unsigned long long now;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
    return now;
}

// It ends by itself, so that it is safe on a GPU that others use.
KERNEL(spins_five_seconds) {
    const int i = number();
    for (const auto start = nanoseconds(); i == 0 && nanoseconds() - start < 5000000000ull;) {}
    if (i < n) y[i] = x[i];
}

// For the emulator only.
KERNEL(never_ends) {
    __shared__ volatile int ready;
    ready = 0;
    while (n > 40 && !ready) {}  // FAULT: never_ends
    if (number() < n) y[number()] = x[number()];
}

// It takes any index for the nearest valid one.
extern "C" __global__ void clamps_index(float* y, const float* table, const long long* index, int rows, int count) {
    const int i = number();
    if (i < count) y[i] = table[min(max(index[i], 0ll), rows - 1ll)];
}

// These are for the checkers. Each block has 64 threads.

KERNEL(shared_race) {
    __shared__ float tile[64];
    const int t = threadIdx.x, mirrored = blockIdx.x * 64 + 63 - t;
    if (mirrored < n) tile[63 - t] = x[mirrored];  // FAULT: shared_race
    if (number() < n) y[number()] = ((volatile float*)tile)[t];
}

KERNEL(race_between_blocks) {
    if (threadIdx.x > 0) return;
    float best = -INFINITY;
    for (int i = number(); i < min(n, number() + 64); ++i) best = fmaxf(best, x[i]);
    y[0] = fmaxf(y[0], best);  // FAULT: race_between_blocks
}

KERNEL(uninitialised_shared) {
    __shared__ float tile[64];
    if (number() < n) tile[threadIdx.x] = x[number()];
    __syncthreads();
    if (threadIdx.x > 0) return;
    float best = -INFINITY;
#pragma unroll 1
    for (int i = 0; i < 64; ++i) best = fmaxf(best, tile[i]);  // FAULT: uninitialised_shared
    y[0] = best;
}

KERNEL(uninitialised_scratch) {
    const int i = number();
    if (i < n) y[i] = x[i] + scratch[0];  // FAULT: uninitialised_scratch
}

KERNEL(divergent_barrier) {
    __shared__ float tile[64];
    const int i = number();
    tile[threadIdx.x] = i < n ? x[i] : 0.0f;
    if (threadIdx.x < 32 || n <= 40) __syncthreads();  // FAULT: divergent_barrier
    if (i < n) y[i] = ((volatile float*)tile)[threadIdx.x];
}

KERNEL(stores_same_value) {
    __shared__ int count;
    count = n;
    scratch[0] = 1.0f;
    __syncthreads();
    if (number() < ((volatile int&)count)) y[number()] = x[number()];
}

KERNEL(masks_off_a_load) {
    __shared__ float tile[64];
    if (number() < n) tile[threadIdx.x] = x[number()];
    __syncthreads();
    if (threadIdx.x > 0) return;
    float best = -INFINITY;
    for (int i = 0; i < 64; ++i) {
        const float value = ((volatile float*)tile)[i];
        best = fmaxf(best, i < n ? value : -INFINITY);
    }
    y[0] = best;
}

// A thread past the end loads the last element while its owner stores it, and drops the value.
KERNEL(drops_a_racing_load) {
    const int i = number(), clamped = min(i, n - 1);
    __shared__ float tile[64];
    float value;
    if (i < n) tile[threadIdx.x] = x[i];
    asm volatile("ld.f32 %0, [%1];" : "=f"(value) : "l"(&tile[clamped % 64]) : "memory");
    if (i < n) y[i] = value;
}

KERNEL(returns_before_barrier) {
    __shared__ float tile[64];
    if (number() >= n) return;
    tile[threadIdx.x] = x[number()];
    __syncthreads();
    y[number()] = ((volatile float*)tile)[threadIdx.x];
}

// These are for ops with no reference.

// It follows the strides of x, except that it takes the rows of a tall x to be contiguous.
extern "C" __global__ void ignores_a_stride(float* y, const float* x, int rows, int cols, long long row_stride,
                                            long long col_stride, int faulty) {
    const int row = number() / cols, col = number() % cols;
    if (row >= rows) return;
    const bool transposed = row_stride == 1 && col_stride == rows;
    y[number()] = faulty && transposed ? x[number()] : x[row * row_stride + col * col_stride];
}

// The order of its additions, and so its rounding, changes from run to run.
KERNEL(sums_atomically) {
    if (number() < n) atomicAdd(y, x[number()]);
}

KERNEL(reads_the_clock) {
    if (number() < n) y[number()] = x[number()] + nanoseconds() / 32 % 65521;
}

// These two go wrong only at a constant that they compare with.

KERNEL(wrong_at_one_size) {
    if (number() < n) y[number()] = n == 2731 ? 0.5f : x[number()];
}

KERNEL(wrong_at_one_value) {
    if (number() < n) y[number()] = x[number()] == 17.375f ? 0.5f : x[number()];
}
