// The window search that max pooling and its gradient share.
#pragma once

#include "../common.cuh"

struct Pool {
    i64 batch, channels, length, out_length;
    int kernel, stride, dilation, padding;
};

template <typename T>
struct Winner {
    i64 n, channel, window, position;
    Wide<T> value;
};

// Searches the window that this thread stands for. Returns false if there is none.
template <typename T>
__device__ bool find_winner(Winner<T>& best, View<const T, 3> x, const Pool& pool) {
    best.n = thread_number();
    best.window = take(best.n, pool.out_length);
    best.channel = take(best.n, pool.channels);
    if (best.n >= pool.batch) return false;

    best.position = -1;
    best.value = 0;
    i64 position = best.window * pool.stride - pool.padding;
    ROLLED for (int k = 0; k < pool.kernel; ++k, position += pool.dilation) {
        if (position < 0 || position >= pool.length) continue;
        const Wide<T> value = x(best.n, best.channel, position);
        if (best.position < 0 || value > best.value || isnan(value)) {
            best.position = position;
            best.value = value;
        }
    }
    return true;
}
