// A transposed convolution in two steps: multiply into a column buffer, then fold that into y.
#include "../common.cuh"

struct ColumnShape {
    i64 batch, filters, depth, height, width;
};

// columns[n, (channel, tap), position] = the sum over c of weight[c, (channel, tap)] * x[n, c, position]
template <typename T>
__global__ void multiply(Wide<T>* columns, View<const T, 5> x, const T* weight, ColumnShape shape, i64 in_channels) {
    i64 n = thread_number();
    const i64 w = take(n, shape.width), h = take(n, shape.height), d = take(n, shape.depth);
    const i64 filter = take(n, shape.filters);
    if (n >= shape.batch) return;

    Wide<T> sum = 0;
    ROLLED for (i64 c = 0; c < in_channels; ++c) {
        sum += widen(weight[c * shape.filters + filter]) * widen(x(n, c, d, h, w));
    }
    columns[thread_number()] = sum;
}
UP_TO_F32(multiply);

struct Axis {
    i64 in, out;
    int kernel, stride, dilation, padding;

    // The input position that `tap` carries to output position `at`, or -1.
    __device__ i64 source(i64 at, int tap) const {
        i64 position = at + padding - tap * dilation;
        return position >= 0 && take(position, stride) == 0 && position < in ? position : -1;
    }
};

struct Geometry {
    i64 batch, channels;
    Axis d, h, w;
};

// Sets this thread's element of y to the sum of `column(index)` over the entries that reach it.
template <typename T, typename Column>
__device__ void fold_with(View<T, 5> y, const Geometry& g, Column column) {
    i64 n = thread_number();
    const i64 ow = take(n, g.w.out), oh = take(n, g.h.out), od = take(n, g.d.out);
    const i64 plane = n, channel = take(n, g.channels);
    if (n >= g.batch) return;

    Wide<T> sum = 0;
    ROLLED for (int kd = 0; kd < g.d.kernel; ++kd) {
        const i64 d = g.d.source(od, kd);
        ROLLED for (int kh = 0; d >= 0 && kh < g.h.kernel; ++kh) {
            const i64 h = g.h.source(oh, kh);
            ROLLED for (int kw = 0; h >= 0 && kw < g.w.kernel; ++kw) {
                const i64 w = g.w.source(ow, kw);
                const i64 filter = ((plane * g.d.kernel + kd) * g.h.kernel + kh) * g.w.kernel + kw;
                if (w >= 0) sum += column(((filter * g.d.in + d) * g.h.in + h) * g.w.in + w);
            }
        }
    }
    y(n, channel, od, oh, ow) = sum;
}

template <typename T>
__global__ void fold(View<T, 5> y, const Wide<T>* columns, Geometry geometry) {
    fold_with(y, geometry, [=](i64 index) { return columns[index]; });
}
UP_TO_F32(fold);
