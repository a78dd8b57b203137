// The gradient of max pooling, one thread to a window. Windows may overlap, hence the atomic.
#include "../max_pool1d/pool.cuh"
#include "../totals.cuh"

// `totals` starts as 0.
template <typename T>
__global__ void max_pool1d_backward(Wide<T>* totals, View<const T, 3> grad_y, View<const T, 3> x, Pool pool) {
    Winner<T> best;
    if (!find_winner(best, x, pool)) return;
    const i64 plane = best.n * pool.channels + best.channel;
    atomicAdd(&totals[plane * pool.length + best.position], widen(grad_y(best.n, best.channel, best.window)));
}
UP_TO_F64(max_pool1d_backward);
