// Cross entropy from logits, one block to a row. An invalid target raises `rejected`.
#include "../reduce.cuh"

template <typename T>
__global__ void __launch_bounds__(1024)
    cross_entropy(View<T, 1> loss, View<T, 1> logsumexp, View<const T, 2> logits, View<const int, 1> target, i64 rows,
                  i64 classes, i64 ignore_index, int* rejected) {
    using W = Wide<T>;
    ROLLED for (i64 row = blockIdx.x; row < rows; row += gridDim.x) {
        const W peak = max_of<W>(classes, [&](i64 c) { return widen(logits(row, c)); });
        const W log_sum = log(sum_of<W>(classes, [&](i64 c) { return exp(widen(logits(row, c)) - peak); }));
        if (threadIdx.x != 0) continue;

        logsumexp(row) = peak + log_sum;
        const i64 wanted = target(row);
        if (wanted < 0 || wanted >= classes) {
            atomicOr(rejected, 1);
        } else {
            loss(row) = wanted == ignore_index ? 0 : log_sum - (widen(logits(row, wanted)) - peak);
        }
    }
}
UP_TO_F64(cross_entropy);
