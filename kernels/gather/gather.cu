// Gathers along the middle axis, one thread to an element of y. An invalid index raises `rejected`.
#include "../common.cuh"

template <typename T>
__global__ void gather(View<T, 3> y, View<const T, 3> x, View<const i64, 3> index, i64 outer, i64 count, i64 inner,
                       i64 length, int* rejected) {
    i64 o = thread_number();
    const i64 i = take(o, inner), j = take(o, count);
    if (o >= outer) return;

    i64 at = index(o, j, i);
    if (at < 0) at += length;
    if (at < 0 || at >= length) {
        atomicOr(rejected, 1);
    } else {
        y(o, j, i) = x(o, at, i);
    }
}
UP_TO_F64(gather);
