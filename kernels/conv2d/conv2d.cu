// A direct convolution, one thread to an element of y.
#include "../sliding.cuh"

struct Geometry {
    i64 batch, out_channels, group_inputs, group_outputs;
    Slide h, w;
};

template <typename T>
__global__ void conv2d(View<T, 4> y, View<const T, 4> x, View<const T, 4> weight, const T* bias, Geometry g) {
    i64 n = thread_number();
    const i64 ow = take(n, g.w.out), oh = take(n, g.h.out), filter = take(n, g.out_channels);
    if (n >= g.batch) return;

    const i64 first = filter / g.group_outputs * g.group_inputs;
    Wide<T> sum = bias[filter];
    ROLLED for (int kh = 0; kh < g.h.kernel; ++kh) {
        const i64 h = g.h.position(oh, kh);
        ROLLED for (int kw = 0; g.h.holds(h) && kw < g.w.kernel; ++kw) {
            const i64 w = g.w.position(ow, kw);
            if (!g.w.holds(w)) continue;
            ROLLED for (i64 c = 0; c < g.group_inputs; ++c) {
                sum += widen(x(n, first + c, h, w)) * widen(weight(filter, c, kh, kw));
            }
        }
    }
    y(n, filter, oh, ow) = sum;
}
UP_TO_F64(conv2d);
