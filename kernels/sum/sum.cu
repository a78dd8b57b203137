// Sums over the middle axis: a short one in a thread, a long one in several blocks.
#include "../reduce.cuh"
#include "../totals.cuh"

template <typename T>
__global__ void sum_short(View<T, 2> y, View<const T, 3> x, Shape3 shape) {
    i64 o = thread_number();
    const i64 i = take(o, shape.inner);
    if (o >= shape.outer) return;

    Wide<T> sum = 0;
    ROLLED for (i64 at = 0; at < shape.middle; ++at) sum += widen(x(o, at, i));
    y(o, i) = sum;
}
UP_TO_F64(sum_short);

// blockIdx.x is the output, and blockIdx.y the run of `run` terms. `totals` starts as 0.
template <typename T>
__global__ void sum_long(Wide<T>* totals, View<const T, 3> x, Shape3 shape, i64 run) {
    i64 o = blockIdx.x;
    const i64 i = take(o, shape.inner), start = blockIdx.y * run;
    const i64 count = min(run, shape.middle - start);
    const auto sum = sum_of<Wide<T>>(count, [&](i64 at) { return widen(x(o, start + at, i)); });
    if (threadIdx.x == 0) atomicAdd(&totals[blockIdx.x], sum);
}
UP_TO_F64(sum_long);
