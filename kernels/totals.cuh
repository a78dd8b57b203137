// Kernels that add atomically do so in a dense buffer of the wide type, which this one stores.
#pragma once

#include "common.cuh"

struct Shape3 {
    i64 outer, middle, inner;
};

template <typename T>
__global__ void store_totals(View<T, 3> y, const Wide<T>* totals, Shape3 shape) {
    i64 o = thread_number();
    const i64 i = take(o, shape.inner), m = take(o, shape.middle);
    if (o < shape.outer) y(o, m, i) = totals[thread_number()];
}
UP_TO_F64(store_totals);
