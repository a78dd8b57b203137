// Average pooling, one thread to a window.
#include "../sliding.cuh"

// A window along one axis: its part within x, and its length within x and the padding.
struct Span {
    i64 start, end, padded;

    __device__ Span(const Slide& slide, i64 at) {
        const i64 first = slide.position(at, 0), stop = min(first + slide.kernel, slide.in + slide.padding);
        start = max(first, 0LL);
        end = min(stop, slide.in);
        padded = stop - first;
    }
};

template <typename T>
__global__ void avg_pool2d(View<T, 4> y, View<const T, 4> x, i64 batch, i64 channels, Slide down, Slide across,
                           int count_include_pad) {
    i64 n = thread_number();
    const i64 ow = take(n, across.out), oh = take(n, down.out), channel = take(n, channels);
    if (n >= batch) return;

    const Span rows(down, oh), cols(across, ow);
    Wide<T> sum = 0;
    ROLLED for (i64 h = rows.start; h < rows.end; ++h) {
        ROLLED for (i64 w = cols.start; w < cols.end; ++w) sum += widen(x(n, channel, h, w));
    }
    const i64 count = count_include_pad ? rows.padded * cols.padded : (rows.end - rows.start) * (cols.end - cols.start);
    y(n, channel, oh, ow) = sum / count;
}
UP_TO_F64(avg_pool2d);
