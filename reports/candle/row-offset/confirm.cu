// softmax, rmsnorm and layernorm compute `row * ncols + col` in an int.
#define CANDLE_SOURCE "reduce.cu"
#include "../confirm.cuh"

constexpr size_t COLS = 1024, ROWS = TWO_31 / COLS;

// Each of these runs on zeros, and looks at the last element.
bool run_softmax(size_t rows) {
    float *x = zeros<float>(rows * COLS), *y = output<float>(rows * COLS);
    softmax_f32<<<rows, dim3(1, 32)>>>(x, y, COLS);
    return gives(y + rows * COLS - 1, 1.0f / COLS);
}

bool run_rms_norm(size_t rows) {
    float *x = zeros<float>(rows * COLS), *y = output<float>(rows * COLS);
    rmsnorm_f32<<<rows, 1024>>>(x, y, zeros<float>(COLS), COLS, 1024, 1e-5f);
    return gives(y + rows * COLS - 1, 0);
}

bool run_layer_norm(size_t rows) {
    float *x = zeros<float>(rows * COLS), *y = output<float>(rows * COLS);
    layernorm_f32<<<rows, 1024>>>(x, y, zeros<float>(COLS), zeros<float>(COLS), COLS, 1024, 1e-5f);
    return gives(y + rows * COLS - 1, 0);
}

int main() {
    return confirm("softmax, 2^31 elements and one row more", run_softmax, ROWS, ROWS + 1) |
           confirm("rms_norm, 2^31 elements and one row more", run_rms_norm, ROWS, ROWS + 1) |
           confirm("layer_norm, 2^31 elements and one row more", run_layer_norm, ROWS, ROWS + 1);
}
