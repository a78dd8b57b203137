// Scatters along the middle axis with atomics, into totals that start as a copy of `base`.
#include "../totals.cuh"

template <typename T>
__global__ void load_totals(Wide<T>* totals, View<const T, 3> base, Shape3 shape) {
    i64 o = thread_number();
    const i64 i = take(o, shape.inner), at = take(o, shape.middle);
    if (o < shape.outer) totals[thread_number()] = widen(base(o, at, i));
}
UP_TO_F64(load_totals);

// One thread to an element of `source`. An invalid index raises `rejected`.
template <typename T>
__global__ void scatter_add(Wide<T>* totals, View<const T, 3> source, View<const i64, 3> index, Shape3 shape,
                            i64 length, int* rejected) {
    i64 o = thread_number();
    const i64 i = take(o, shape.inner), j = take(o, shape.middle);
    if (o >= shape.outer) return;

    i64 at = index(o, j, i);
    if (at < 0) at += length;
    if (at < 0 || at >= length) {
        atomicOr(rejected, 1);
    } else {
        atomicAdd(&totals[(o * length + at) * shape.inner + i], widen(source(o, j, i)));
    }
}
UP_TO_F64(scatter_add);
