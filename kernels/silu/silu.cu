#include "../elementwise.cuh"

template <typename T>
__global__ void silu(View<T, 2> y, View<const T, 2> x, i64 rows, i64 cols) {
    apply(y, x, rows, cols, [](Wide<T> x) { return x / (1 + exp(-x)); });
}
UP_TO_F64(silu);
