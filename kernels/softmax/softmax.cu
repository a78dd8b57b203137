// Softmax over rows, one block to a row.
#include "../reduce.cuh"

template <typename T>
__global__ void __launch_bounds__(1024) softmax(View<T, 2> y, View<const T, 2> x, i64 rows, i64 cols) {
    using W = Wide<T>;
    ROLLED for (i64 row = blockIdx.x; row < rows; row += gridDim.x) {
        const W peak = max_of<W>(cols, [&](i64 col) { return widen(x(row, col)); });
        const W sum = sum_of<W>(cols, [&](i64 col) { return exp(widen(x(row, col)) - peak); });
        ROLLED for (i64 col = threadIdx.x; col < cols; col += blockDim.x) {
            y(row, col) = exp(widen(x(row, col)) - peak) / sum;
        }
    }
}
UP_TO_F64(softmax);
