// argsort computes `row * ncols` in an int.
#define CANDLE_SOURCE "sort.cu"
#include "../confirm.cuh"

constexpr size_t COLS = 1024, ROWS = TWO_31 / COLS;

bool sort_rows(size_t rows) {
    float* x = zeros<float>(rows * COLS);
    uint32_t* y = output<uint32_t>(rows * COLS);
    const size_t last_row = (rows - 1) * COLS;
    store(x + last_row + 5, -1.0f);
    asort_asc_f32<<<rows, 1024, COLS * 4>>>(x, y, COLS, COLS);
    return gives(y + last_row, 5);
}

int main() { return confirm("argsort, 2^31 elements and one row more", sort_rows, ROWS, ROWS + 1); }
