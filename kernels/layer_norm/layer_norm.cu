// Layer normalisation in two passes, one block to a row.
#include "../reduce.cuh"

template <typename T>
__global__ void __launch_bounds__(1024)
    layer_norm(View<T, 2> y, T* means, T* rstds, View<const T, 2> x, View<const T, 1> weight, View<const T, 1> bias,
               i64 rows, i64 cols, double eps) {
    using W = Wide<T>;
    ROLLED for (i64 row = blockIdx.x; row < rows; row += gridDim.x) {
        const W mean = sum_of<W>(cols, [&](i64 col) { return widen(x(row, col)); }) / cols;
        const auto centred = [&](i64 col) { return widen(x(row, col)) - mean; };
        const W rstd = rsqrt(sum_of<W>(cols, [&](i64 col) { return centred(col) * centred(col); }) / cols + W(eps));
        if (threadIdx.x == 0) {
            means[row] = mean;
            rstds[row] = rstd;
        }
        ROLLED for (i64 col = threadIdx.x; col < cols; col += blockDim.x) {
            y(row, col) = centred(col) * rstd * widen(weight(col)) + widen(bias(col));
        }
    }
}
UP_TO_F64(layer_norm);
