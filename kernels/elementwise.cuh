// Applies a function to each element of a matrix, in a grid-stride loop.
#pragma once

#include "common.cuh"

template <typename T, typename Function>
__device__ void apply(View<T, 2> y, View<const T, 2> x, i64 rows, i64 cols, Function function) {
    ROLLED for (i64 flat = thread_number(); flat < rows * cols; flat += (i64)gridDim.x * blockDim.x) {
        i64 row = flat;
        const i64 col = take(row, cols);
        y(row, col) = function(widen(x(row, col)));
    }
}
