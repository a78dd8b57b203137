// argsort asks for 4 bytes of shared memory for each padded column, with no limit.
#define CANDLE_SOURCE "sort.cu"
#include "../confirm.cuh"

bool sort_row(size_t cols) {
    size_t padded = 1;
    while (padded < cols) padded *= 2;
    float* x = zeros<float>(cols);
    uint32_t* y = output<uint32_t>(cols);
    store(x + 5, -1.0f);
    asort_asc_f32<<<1, 1024, uint32_t(padded * 4)>>>(x, y, int(cols), int(padded));
    return gives(y, 5);
}

int main() {
    return confirm("argsort, 8192 and 8193 columns", sort_row, 8192, 8193) |
           confirm("argsort, 8192 and 2^29 + 1 columns, where the size wraps to 0", sort_row, 8192, (1 << 29) + 1);
}
