#include "../elementwise.cuh"

template <typename T>
__global__ void relu(View<T, 2> y, View<const T, 2> x, i64 rows, i64 cols) {
    // fmax would turn NaN into 0.
    apply(y, x, rows, cols, [](Wide<T> x) { return x < 0 ? 0 : x; });
}
UP_TO_F64(relu);
