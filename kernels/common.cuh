// Shared by the built-in kernels.
#pragma once

// Arithmetic on an element that was not widened first is then a compile error.
#define __CUDA_NO_HALF_OPERATORS__
#define __CUDA_NO_BFLOAT16_OPERATORS__

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <math.h>

#include <type_traits>

using i64 = long long;
using u64 = unsigned long long;

constexpr unsigned ALL_LANES = 0xffffffffu;

// Unrolling would multiply the PTX that every worker parses and compiles.
#define ROLLED _Pragma("unroll 1")

// The type that arithmetic on elements of T is done in.
template <typename T>
using Wide = std::conditional_t<sizeof(T) == 8, double, float>;

template <typename T>
__device__ Wide<T> widen(T element) {
    return element;
}

// Compiles a kernel template for several dtypes. Manifests name it as "kernel<{ctype}>".
#define INSTANCE(kernel, T) void* kernel##_##T = (void*)kernel<T>
#ifdef ONLY_F32
#define UP_TO_F32(kernel) INSTANCE(kernel, float)
#define UP_TO_F64(kernel) INSTANCE(kernel, float)
#else
#define UP_TO_F32(kernel) INSTANCE(kernel, float); INSTANCE(kernel, half); INSTANCE(kernel, nv_bfloat16)
#define UP_TO_F64(kernel) UP_TO_F32(kernel); INSTANCE(kernel, double)
#endif

// A tensor with strides in elements. Manifests pass it as {struct = ["x", "i64(x.stride)"]}.
template <typename T, int Rank>
struct View {
    T* data;
    i64 stride[Rank];

    template <typename... Index>
    __device__ T& operator()(Index... index) const {
        const i64 at[Rank] = {index...};
        i64 offset = 0;
#pragma unroll
        for (int axis = 0; axis < Rank; ++axis) offset += at[axis] * stride[axis];
        return data[offset];
    }
};

__device__ inline i64 thread_number() { return (i64)blockIdx.x * blockDim.x + threadIdx.x; }

// Splits the innermost coordinate off a flat index.
__device__ inline i64 take(i64& flat, i64 extent) {
    const i64 outer = flat / extent;
    const i64 inner = flat - outer * extent;
    flat = outer;
    return inner;
}
