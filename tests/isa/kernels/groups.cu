// Sound kernels that use cooperative groups and asynchronous copies. Each thread of a block of 128
// has one element.
// arch: compute_80

#include <cooperative_groups.h>
#include <cooperative_groups/memcpy_async.h>
#include <cooperative_groups/reduce.h>
#include <cooperative_groups/scan.h>
#include <cuda_pipeline.h>

#include <cuda/barrier>

namespace cg = cooperative_groups;

#define KERNEL(name) extern "C" __global__ void name(const int* x, int* y, int*)

constexpr int THREADS = 128;

__device__ int own() { return blockIdx.x * THREADS + threadIdx.x; }

KERNEL(tile_reduce) {
    auto tile = cg::tiled_partition<16>(cg::this_thread_block());
    y[own()] = int(cg::reduce(tile, float(x[own()]), cg::plus<float>()));
}

KERNEL(tile_scan) { y[own()] = cg::inclusive_scan(cg::tiled_partition<8>(cg::this_thread_block()), x[own()]); }

KERNEL(two_warp_reduce) {
    y[own()] = cg::reduce(cg::tiled_partition<64>(cg::this_thread_block()), x[own()], cg::plus<int>());
}

// The sum of the elements in a warp that have the same two low bits.
KERNEL(labelled_reduce) {
    auto warp = cg::tiled_partition<32>(cg::this_thread_block());
    y[own()] = cg::reduce(cg::labeled_partition(warp, x[own()] & 3), x[own()], cg::plus<int>());
}

// Whichever threads are together share one atomic. Each block counts its negative elements.
KERNEL(coalesced_count) {
    __shared__ int count;
    if (threadIdx.x == 0) count = 0;
    __syncthreads();
    if (x[own()] < 0) {
        auto together = cg::coalesced_threads();
        if (together.thread_rank() == 0) atomicAdd(&count, together.size());
    }
    __syncthreads();
    y[own()] = count;
}

// The rest reverse each block's elements through shared memory.

KERNEL(reverse_by_group_copy) {
    __shared__ alignas(16) int staged[THREADS];
    auto block = cg::this_thread_block();
    cg::memcpy_async(block, staged, x + blockIdx.x * THREADS, cuda::aligned_size_t<16>(sizeof staged));
    cg::wait(block);
    y[own()] = staged[THREADS - 1 - threadIdx.x];
}

KERNEL(reverse_by_barrier) {
    __shared__ alignas(16) int staged[THREADS];
#pragma nv_diag_suppress static_var_with_dynamic_init
    __shared__ cuda::barrier<cuda::thread_scope_block> barrier;
    if (threadIdx.x == 0) init(&barrier, THREADS);
    __syncthreads();
    cuda::memcpy_async(&staged[threadIdx.x], &x[own()], cuda::aligned_size_t<4>(4), barrier);
    barrier.arrive_and_wait();
    y[own()] = staged[THREADS - 1 - threadIdx.x];
}

// Four pieces of 32 elements, each fetched while the one before it is used.
KERNEL(reverse_by_pipeline) {
    __shared__ alignas(16) int staged[2][32];
    auto fetch = [&](int piece) {
        if (piece < 4 && threadIdx.x < 8) {
            const int* from = x + blockIdx.x * THREADS + 32 * piece + 4 * threadIdx.x;
            __pipeline_memcpy_async(&staged[piece % 2][4 * threadIdx.x], from, 16);
        }
        __pipeline_commit();
    };
    fetch(0);
    for (int piece = 0; piece < 4; piece++) {
        fetch(piece + 1);
        __pipeline_wait_prior(1);
        __syncthreads();
        if (threadIdx.x / 32 == 3 - piece) y[own()] = staged[piece % 2][31 - threadIdx.x % 32];
        __syncthreads();
    }
}
