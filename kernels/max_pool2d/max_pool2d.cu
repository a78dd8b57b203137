// Max pooling, one thread to a window.
#include "../sliding.cuh"

template <typename T>
__global__ void max_pool2d(View<T, 4> y, i64* indices, View<const T, 4> x, i64 batch, i64 channels, Slide down,
                           Slide across) {
    i64 n = thread_number();
    const i64 ow = take(n, across.out), oh = take(n, down.out), channel = take(n, channels);
    if (n >= batch) return;

    Wide<T> best = 0;
    i64 winner = -1;
    ROLLED for (int kh = 0; kh < down.kernel; ++kh) {
        const i64 h = down.position(oh, kh);
        ROLLED for (int kw = 0; down.holds(h) && kw < across.kernel; ++kw) {
            const i64 w = across.position(ow, kw);
            if (!across.holds(w)) continue;
            const Wide<T> value = x(n, channel, h, w);
            if (winner < 0 || value > best || isnan(value)) {
                best = value;
                winner = h * across.in + w;
            }
        }
    }
    y(n, channel, oh, ow) = best;
    indices[thread_number()] = winner;
}
UP_TO_F64(max_pool2d);
