// The gradient of max pooling, one thread to a window. Windows may overlap, hence the atomic.
#include "../max_pool1d/pool.cuh"

extern "C" __global__ void max_pool1d_backward(View<float, 3> grad_x, View<const float, 3> grad_y,
                                               View<const float, 3> x, Pool pool) {
    Winner best;
    if (!find_winner(best, x, pool)) return;
    atomicAdd(&grad_x(best.n, best.channel, best.position), grad_y(best.n, best.channel, best.window));
}
