// get_strided_index returns an unsigned int, so a reduction reads from 2^32 elements earlier.
#define CANDLE_SOURCE "reduce.cu"
#include "../confirm.cuh"

// The two elements [0, 7], `stride` apart.
half* far_apart(size_t stride) {
    half* x = zeros<half>(stride + 1);
    store(x + stride, half(7.0f));
    return x;
}

bool run_sum(size_t stride) {
    half* y = output<half>(1);
    fast_sum_small_f16<<<1, 256>>>(1, 2, 1, upload<size_t>({2, stride}), far_apart(stride), y);
    return gives(y, 7);
}

bool run_max(size_t stride) {
    half* y = output<half>(1);
    fast_max_f16<<<1, 2>>>(2, 2, 1, upload<size_t>({2, stride}), far_apart(stride), y);
    return gives(y, 7);
}

bool run_argmax(size_t stride) {
    uint32_t* y = output<uint32_t>(1);
    fast_argmax_f16<<<1, 2>>>(2, 2, 1, upload<size_t>({2, stride}), far_apart(stride), y);
    return gives(y, 1);
}

int main() {
    return confirm("sum, stride 2^32 - 1 and 2^32", run_sum, TWO_32 - 1, TWO_32) |
           confirm("max, stride 2^32 - 1 and 2^32", run_max, TWO_32 - 1, TWO_32) |
           confirm("argmax, stride 2^32 - 1 and 2^32", run_argmax, TWO_32 - 1, TWO_32);
}
