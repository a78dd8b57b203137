// The window search that max pooling and its gradient share.
#pragma once

#include "../common.cuh"

struct Pool {
    i64 batch, channels, length, out_length;
    int kernel, stride, dilation, padding;
};

struct Winner {
    i64 n, channel, window, position;
    float value;
};

// Searches the window that this thread stands for. Returns false if there is none.
__device__ inline bool find_winner(Winner& best, View<const float, 3> x, const Pool& pool) {
    best.n = thread_number();
    best.window = take(best.n, pool.out_length);
    best.channel = take(best.n, pool.channels);
    if (best.n >= pool.batch) return false;

    best.position = -1;
    best.value = 0.0f;
    i64 position = best.window * pool.stride - pool.padding;
    for (int k = 0; k < pool.kernel; ++k, position += pool.dilation) {
        if (position < 0 || position >= pool.length) continue;
        const float value = x(best.n, best.channel, position);
        if (best.position < 0 || value > best.value || isnan(value)) {
            best.position = position;
            best.value = value;
        }
    }
    return true;
}
