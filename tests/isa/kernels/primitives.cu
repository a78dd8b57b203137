// Sound kernels built on cub. Each runs as blocks of 128 threads over 512 elements.
// arch: compute_80

#include <cub/block/block_discontinuity.cuh>
#include <cub/block/block_histogram.cuh>
#include <cub/block/block_load.cuh>
#include <cub/block/block_merge_sort.cuh>
#include <cub/block/block_radix_sort.cuh>
#include <cub/block/block_reduce.cuh>
#include <cub/block/block_scan.cuh>
#include <cub/block/block_store.cuh>
#include <cub/warp/warp_reduce.cuh>
#include <cub/warp/warp_scan.cuh>

#define KERNEL(name) extern "C" __global__ void name(const int* x, int* y, int*)

constexpr int THREADS = 128, ITEMS = 4, TILE = THREADS * ITEMS;
using Load = cub::BlockLoad<int, THREADS, ITEMS, cub::BLOCK_LOAD_WARP_TRANSPOSE>;
using Store = cub::BlockStore<int, THREADS, ITEMS, cub::BLOCK_STORE_TRANSPOSE>;

// Loads a block's tile, lets `work` change it and stores it, all through the same shared memory.
template <class Primitive, class Work>
__device__ void on_tile(const int* x, int* y, Work work) {
    __shared__ union {
        typename Load::TempStorage load;
        typename Primitive::TempStorage work;
        typename Store::TempStorage store;
    } storage;
    int items[ITEMS];
    Load(storage.load).Load(x + blockIdx.x * TILE, items);
    __syncthreads();
    work(Primitive(storage.work), items);
    __syncthreads();
    Store(storage.store).Store(y + blockIdx.x * TILE, items);
}

KERNEL(block_scan) {
    on_tile<cub::BlockScan<int, THREADS>>(x, y, [](auto scan, auto& items) { scan.InclusiveSum(items, items); });
}

KERNEL(block_scan_by_warps) {
    using Scan = cub::BlockScan<int, THREADS, cub::BLOCK_SCAN_WARP_SCANS>;
    on_tile<Scan>(x, y, [](auto scan, auto& items) { scan.InclusiveSum(items, items); });
}

KERNEL(radix_sort) {
    on_tile<cub::BlockRadixSort<int, THREADS, ITEMS>>(x, y, [](auto sort, auto& items) { sort.Sort(items); });
}

KERNEL(merge_sort) {
    auto less = [](int a, int b) { return a < b; };
    on_tile<cub::BlockMergeSort<int, THREADS, ITEMS>>(x, y, [=](auto sort, auto& items) { sort.Sort(items, less); });
}

KERNEL(sign_changes) {
    on_tile<cub::BlockDiscontinuity<int, THREADS>>(x, y, [](auto flagger, auto& items) {
        int flags[ITEMS];
        flagger.FlagHeads(flags, items, [](int a, int b) { return (a < 0) != (b < 0); });
        for (int i = 0; i < ITEMS; i++) items[i] = flags[i];
    });
}

// The sum of a tile's first 77 elements, by each algorithm. The other threads hold nothing valid.
template <class T, cub::BlockReduceAlgorithm algorithm>
__device__ void partial_sum(const int* x, int* y) {
    using Reduce = cub::BlockReduce<T, THREADS, algorithm>;
    __shared__ typename Reduce::TempStorage storage;
    T sum = Reduce(storage).Sum(T(x[blockIdx.x * TILE + threadIdx.x]), 77);
    if (threadIdx.x == 0) *y = int(sum);
}

KERNEL(block_reduce) {
    partial_sum<int, cub::BLOCK_REDUCE_WARP_REDUCTIONS>(x, y + 3 * blockIdx.x);
    partial_sum<float, cub::BLOCK_REDUCE_RAKING>(x, y + 3 * blockIdx.x + 1);
    partial_sum<double, cub::BLOCK_REDUCE_RAKING_COMMUTATIVE_ONLY>(x, y + 3 * blockIdx.x + 2);
}

KERNEL(histogram) {
    using Histogram = cub::BlockHistogram<unsigned char, THREADS, ITEMS, 16, cub::BLOCK_HISTO_ATOMIC>;
    __shared__ typename Histogram::TempStorage storage;
    __shared__ int counts[16];
    unsigned char items[ITEMS];
    for (int i = 0; i < ITEMS; i++) items[i] = x[blockIdx.x * TILE + threadIdx.x * ITEMS + i] & 15;
    Histogram(storage).Histogram(items, counts);
    __syncthreads();
    if (threadIdx.x < 16) y[blockIdx.x * 16 + threadIdx.x] = counts[threadIdx.x];
}

KERNEL(warp_reduce) {
    __shared__ cub::WarpReduce<int>::TempStorage storage[THREADS / 32];
    for (int i = blockIdx.x * TILE + threadIdx.x; i < (blockIdx.x + 1) * TILE; i += THREADS) {
        int sum = cub::WarpReduce<int>(storage[threadIdx.x / 32]).Sum(x[i]);
        if (i % 32 == 0) y[i / 32] = sum;
    }
}

KERNEL(warp_scan) {
    __shared__ cub::WarpScan<int, 8>::TempStorage storage[THREADS / 8];
    for (int i = blockIdx.x * TILE + threadIdx.x; i < (blockIdx.x + 1) * TILE; i += THREADS) {
        cub::WarpScan<int, 8>(storage[threadIdx.x / 8]).InclusiveSum(x[i], y[i]);
    }
}

// A width that is no power of two makes cub go through shared memory. The rest of the warp copies.
KERNEL(odd_warp_scan) {
    __shared__ cub::WarpScan<int, 7>::TempStorage storage[THREADS / 32];
    for (int i = blockIdx.x * TILE + threadIdx.x; i < (blockIdx.x + 1) * TILE; i += THREADS) {
        int value = x[i];
        if (i % 32 < 7) cub::WarpScan<int, 7>(storage[threadIdx.x / 32]).InclusiveSum(value, value);
        __syncwarp();
        y[i] = value;
    }
}
