// Adds each token's gradient to its row, one thread to an element. `totals` starts as 0.
#include "../totals.cuh"

// An invalid index raises `rejected`.
template <typename T>
__global__ void embedding_backward(Wide<T>* totals, View<const T, 2> grad_y, View<const int, 1> index, i64 tokens,
                                   i64 features, i64 rows, i64 padding_index, int* rejected) {
    i64 token = thread_number();
    const i64 feature = take(token, features);
    if (token >= tokens) return;

    const i64 row = index(token);
    if (row < 0 || row >= rows) {
        atomicOr(rejected, 1);
    } else if (row != padding_index) {
        atomicAdd(&totals[row * features + feature], widen(grad_y(token, feature)));
    }
}
UP_TO_F64(embedding_backward);
