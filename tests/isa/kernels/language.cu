// Sound kernels that use the language: calls, local arrays, constant data and printf. Each thread of
// a block of 128 has one element.

#include <cassert>
#include <cstdio>

#define KERNEL(name) extern "C" __global__ void name(const int* x, int* y, int*)

__device__ int own() { return blockIdx.x * blockDim.x + threadIdx.x; }

KERNEL(prints) {
    assert(x[own()] != 1 << 30);
    y[own()] = own() == 0 ? printf("%d, %s and %.1f%%\n", x[0], "text", 2.5) : x[own()];
}

// Its padding is never written.
struct Padded {
    char low;
    long long high;
};

__device__ __noinline__ Padded split(int value) { return {char(value & 63), value >> 6}; }

__device__ __noinline__ void join(Padded parts, int* into) { *into = int(parts.high) * 100 + parts.low; }

KERNEL(calls) {
    __shared__ int shared[128];
    int local;
    join(split(x[own()]), own() % 2 ? &local : &shared[threadIdx.x]);
    y[own()] = own() % 2 ? local : shared[threadIdx.x];
}

__device__ __noinline__ int block_maximum(int value) {
    __shared__ int values[128];
    values[threadIdx.x] = value;
    for (int half = 64; half > 0; half /= 2) {
        __syncthreads();
        if (threadIdx.x < half) values[threadIdx.x] = max(values[threadIdx.x], values[threadIdx.x + half]);
    }
    __syncthreads();
    value = values[0];
    __syncthreads();
    return value;
}

KERNEL(barriers_in_calls) { y[own()] = block_maximum(x[own()]) + block_maximum(-x[own()]); }

struct Rule {
    __device__ virtual int apply(int value) const { return value + 1; }
};

struct Tripling : Rule {
    __device__ int apply(int value) const override { return 3 * value; }
};

__device__ __noinline__ int follow(const Rule* rule, int value) { return rule->apply(value); }

KERNEL(virtual_calls) {
    Rule plain;
    Tripling tripling;
    y[own()] = follow(x[own()] < 0 ? &plain : &tripling, x[own()]);
}

// The decimal digits of the magnitude, in reverse. Only part of the array is ever written.
KERNEL(local_array) {
    int digits[16], count = 0, reversed = 0;
    for (int rest = abs(x[own()]); rest > 0; rest /= 10) digits[count++] = rest % 10;
    for (int i = 0; i < count; i++) reversed = 10 * reversed + digits[i];
    y[own()] = reversed;
}

__constant__ short PRIMES[8] = {2, 3, 5, 7, 11, 13, 17, -19};
__device__ const char* WORDS[4] = {"zero", "one", "two", "three"};

KERNEL(constant_data) { y[own()] = PRIMES[x[own()] & 7] * WORDS[x[own()] & 3][2]; }

// Large arguments take the library's slow paths, with their tables, local arrays and calls.
KERNEL(library_maths) {
    double value = x[own()];
    y[own()] = __double2int_rn(1000 * (sin(value * 1e15) + cosf(float(value) * 1024) + pow(fabs(value), 0.3)));
}
