// Root-mean-square normalisation, one block to a row.
#include "../reduce.cuh"

template <typename T>
__global__ void __launch_bounds__(1024)
    rms_norm(View<T, 2> y, T* rstds, View<const T, 2> x, View<const T, 1> weight, i64 rows, i64 cols, double eps) {
    using W = Wide<T>;
    ROLLED for (i64 row = blockIdx.x; row < rows; row += gridDim.x) {
        const W squares = sum_of<W>(cols, [&](i64 col) { return widen(x(row, col)) * widen(x(row, col)); });
        const W rstd = rsqrt(squares / cols + W(eps));
        if (threadIdx.x == 0) rstds[row] = rstd;
        ROLLED for (i64 col = threadIdx.x; col < cols; col += blockDim.x) {
            y(row, col) = widen(x(row, col)) * rstd * widen(weight(col));
        }
    }
}
UP_TO_F64(rms_norm);
