// A convolution as an implicit matrix product. A block works on one filter, which it stages
// through shared memory.
#include "../sliding.cuh"

constexpr int STAGE = 64;

struct Geometry {
    i64 batch, out_channels, group_inputs, group_outputs;
    Slide d, h, w;
};

template <typename T>
__global__ void conv3d(View<T, 5> y, View<const T, 5> x, const T* weight, const T* bias, Geometry g) {
    __shared__ Wide<T> staged[STAGE];
    i64 tile = blockIdx.x;
    const i64 filter = take(tile, g.out_channels);
    i64 n = tile * blockDim.x + threadIdx.x;
    const i64 ow = take(n, g.w.out), oh = take(n, g.h.out), od = take(n, g.d.out);
    const i64 terms = g.group_inputs * g.d.kernel * g.h.kernel * g.w.kernel;

    Wide<T> sum = bias[filter];
    i64 c = filter / g.group_outputs * g.group_inputs;
    int kd = 0, kh = 0, kw = 0;
    ROLLED for (i64 start = 0; start < terms; start += STAGE) {
        const int count = min(terms - start, (i64)STAGE);
        ROLLED for (int i = threadIdx.x; i < count; i += blockDim.x) {
            staged[i] = widen(weight[filter * terms + start + i]);
        }
        __syncthreads();
        ROLLED for (int i = 0; n < g.batch && i < count; ++i) {
            const i64 d = g.d.position(od, kd), h = g.h.position(oh, kh), w = g.w.position(ow, kw);
            if (g.d.holds(d) && g.h.holds(h) && g.w.holds(w)) sum += widen(x(n, c, d, h, w)) * staged[i];
            if (++kw == g.w.kernel) kw = 0, ++kh;
            if (kh == g.h.kernel) kh = 0, ++kd;
            if (kd == g.d.kernel) kd = 0, ++c;
        }
        __syncthreads();
    }
    if (n < g.batch) y(n, filter, od, oh, ow) = sum;
}
UP_TO_F64(conv3d);
