// Batch normalisation: a block finds each channel's moments by Welford's method, then a thread
// normalises each element.
#include "../reduce.cuh"

template <typename W>
struct Moments {
    W mean, squares;  // The squares are those of the distances from the mean.
    i64 count;

    __device__ Moments with(Moments other) const {
        if (count == 0 || other.count == 0) return count == 0 ? other : *this;
        const W distance = other.mean - mean, share = W(other.count) / W(count + other.count);
        const W between = distance * distance * share * count;
        return {mean + distance * share, squares + other.squares + between, count + other.count};
    }
};

template <typename W>
__device__ Moments<W> exchange(Moments<W> moments, int step) {
    return {exchange(moments.mean, step), exchange(moments.squares, step), exchange(moments.count, step)};
}

// `statistics` gets each channel's mean and rstd in full precision.
template <typename T>
__global__ void __launch_bounds__(1024)
    find_moments(Wide<T>* statistics, T* means, T* variances, T* rstds, View<const T, 3> x, i64 batch, i64 channels,
                 i64 spatial, double eps) {
    using M = Moments<Wide<T>>;
    ROLLED for (i64 channel = blockIdx.x; channel < channels; channel += gridDim.x) {
        M all{0, 0, 0};
        ROLLED for (i64 flat = threadIdx.x; flat < batch * spatial; flat += blockDim.x) {
            i64 n = flat;
            const i64 s = take(n, spatial);
            const Wide<T> value = x(n, channel, s);
            all = all.with({value, value - value, 1});  // The difference is NaN unless the value is finite.
        }
        all = block_reduce(all, M{0, 0, 0}, [](M a, M b) { return a.with(b); });
        if (threadIdx.x != 0) continue;

        const Wide<T> variance = all.squares / all.count;
        variances[channel] = variance;
        means[channel] = statistics[2 * channel] = all.mean;
        rstds[channel] = statistics[2 * channel + 1] = rsqrt(variance + Wide<T>(eps));
    }
}
UP_TO_F64(find_moments);

template <typename T>
__global__ void normalise(View<T, 3> y, const Wide<T>* statistics, View<const T, 3> x, const T* weight, const T* bias,
                          i64 batch, i64 channels, i64 spatial) {
    i64 n = thread_number();
    const i64 s = take(n, spatial), c = take(n, channels);
    if (n >= batch) return;

    const Wide<T> mean = statistics[2 * c], rstd = statistics[2 * c + 1];
    y(n, c, s) = (widen(x(n, c, s)) - mean) * rstd * widen(weight[c]) + widen(bias[c]);
}
UP_TO_F64(normalise);
