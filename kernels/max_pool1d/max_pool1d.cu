// Max pooling, one thread to a window.
#include "pool.cuh"

template <typename T>
__global__ void max_pool1d(View<T, 3> y, i64* indices, View<const T, 3> x, Pool pool) {
    Winner<T> best;
    if (!find_winner(best, x, pool)) return;
    y(best.n, best.channel, best.window) = best.value;
    indices[thread_number()] = best.position;
}
UP_TO_F64(max_pool1d);
