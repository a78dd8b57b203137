// The grid is `rows as u32`. CUDA rejects 2^31 blocks or more, and past 2^32 the count wraps.
#define CANDLE_SOURCE "reduce.cu"
#include "../confirm.cuh"

// Each of these runs on one column of zeros, and looks at the last row.
bool run_max(size_t rows) {
    half *x = zeros<half>(rows), *y = output<half>(rows);
    fast_max_f16<<<uint32_t(rows), 1>>>(rows, 1, 2, upload<size_t>({rows, 1, 1, 1}), x, y);
    return gives(y + rows - 1, 0);
}

bool run_argmax(size_t rows) {
    half* x = zeros<half>(rows);
    uint32_t* y = output<uint32_t>(rows);
    fast_argmax_f16<<<uint32_t(rows), 1>>>(rows, 1, 2, upload<size_t>({rows, 1, 1, 1}), x, y);
    return gives(y + rows - 1, 0);
}

bool run_softmax(size_t rows) {
    half *x = zeros<half>(rows), *y = output<half>(rows);
    softmax_f16<<<uint32_t(rows), dim3(1, 32)>>>(x, y, 1);
    return gives(y + rows - 1, 1);
}

bool run_rms_norm(size_t rows) {
    half *x = zeros<half>(rows), *y = output<half>(rows);
    rmsnorm_f16<<<uint32_t(rows), 32>>>(x, y, zeros<half>(1), 1, 32, 1e-5f);
    return gives(y + rows - 1, 0);
}

bool run_layer_norm(size_t rows) {
    half *x = zeros<half>(rows), *y = output<half>(rows);
    layernorm_f16<<<uint32_t(rows), 32>>>(x, y, zeros<half>(1), zeros<half>(1), 1, 32, 1e-5f);
    return gives(y + rows - 1, 0);
}

int main() {
    const size_t few = 1 << 20;
    return confirm("max, 2^20 and 2^31 rows", run_max, few, TWO_31) |
           confirm("max, 2^20 and 2^32 + 1 rows", run_max, few, TWO_32 + 1) |
           confirm("softmax, 2^20 and 2^31 rows", run_softmax, few, TWO_31) |
           confirm("argmax, 2^20 and 2^31 rows", run_argmax, few, TWO_31) |
           confirm("rms_norm, 2^20 and 2^31 rows", run_rms_norm, few, TWO_31) |
           confirm("layer_norm, 2^20 and 2^31 rows", run_layer_norm, few, TWO_31);
}
