// Shared by the built-in kernels.
#pragma once

using i64 = long long;
using u64 = unsigned long long;

constexpr unsigned ALL_LANES = 0xffffffffu;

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
