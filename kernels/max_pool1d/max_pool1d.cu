// Max pooling, one thread to a window.
#include "pool.cuh"

extern "C" __global__ void max_pool1d(View<float, 3> y, i64* indices, View<const float, 3> x, Pool pool) {
    Winner best;
    if (!find_winner(best, x, pool)) return;
    y(best.n, best.channel, best.window) = best.value;
    indices[thread_number()] = best.position;
}
