// Attention with an online softmax. A block has one query, and takes the keys a tile at a time.
#include "../reduce.cuh"

struct Sizes {
    i64 batch, heads, queries, keys, group;
    int head_dim;
    i64 lead;  // Query i sees keys up to i + lead.
};

template <typename T>
__global__ void attention(View<T, 4> y, float* logsumexp, View<const T, 4> q, View<const T, 4> k, View<const T, 4> v,
                          View<const bool, 3> mask, Sizes sizes) {
    extern __shared__ float weights[];
    float* query = weights + blockDim.x;
    float* mixed = query + sizes.head_dim;
    const int me = threadIdx.x;
    i64 n = blockIdx.x;
    const i64 i = take(n, sizes.queries), head = take(n, sizes.heads), key_head = head / sizes.group;

    ROLLED for (int d = me; d < sizes.head_dim; d += blockDim.x) {
        query[d] = widen(q(n, head, i, d)) * rsqrtf(sizes.head_dim);
        mixed[d] = 0;
    }
    __syncthreads();

    const i64 end = min(sizes.keys, i + sizes.lead + 1);
    float peak = -INFINITY, sum = 0;
    ROLLED for (i64 tile = 0; tile < end; tile += blockDim.x) {
        const i64 j = tile + me;
        float score = -INFINITY;
        if (j < end && mask(n, i, j)) {
            score = 0;
            ROLLED for (int d = 0; d < sizes.head_dim; ++d) score += query[d] * widen(k(n, key_head, j, d));
        }
        const float new_peak = fmaxf(peak, block_max(score));
        if (new_peak == -INFINITY) continue;

        const float rescale = expf(peak - new_peak), weight = expf(score - new_peak);
        peak = new_peak;
        sum = sum * rescale + block_sum(weight);
        weights[me] = weight;
        __syncthreads();
        const int count = min(end - tile, (i64)blockDim.x);
        ROLLED for (int d = me; d < sizes.head_dim; d += blockDim.x) {
            float total = mixed[d] * rescale;
            ROLLED for (int t = 0; t < count; ++t) total += weights[t] * widen(v(n, key_head, tile + t, d));
            mixed[d] = total;
        }
        __syncthreads();  // The next tile overwrites `weights`.
    }

    ROLLED for (int d = me; d < sizes.head_dim; d += blockDim.x) y(n, head, i, d) = mixed[d] / sum;
    if (me == 0) logsumexp[blockIdx.x] = peak + logf(sum);
}
UP_TO_F32(attention);
