// The grid is `rows as u32`, and CUDA rejects 2^31 blocks or more.
#define CANDLE_SOURCE "sort.cu"
#include "../confirm.cuh"

bool sort_rows(size_t rows) {
    half* x = zeros<half>(rows);
    uint32_t* y = output<uint32_t>(rows);
    asort_asc_f16<<<uint32_t(rows), 1, 4>>>(x, y, 1, 1);
    return gives(y + rows - 1, 0);
}

int main() { return confirm("argsort, 2^20 and 2^31 rows", sort_rows, size_t(1) << 20, TWO_31); }
