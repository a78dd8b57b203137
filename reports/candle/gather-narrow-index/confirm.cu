// gather splits an output position by the trailing extent of the input, not by that of the index.
#define CANDLE_SOURCE "indexing.cu"
#include "../confirm.cuh"

// Gathers along axis 0 of [[10, 20]] with a 2 x width index of zeros. y[1, 0] is x[0, 0].
bool gather_rows(size_t width) {
    float *x = upload<float>({10, 20}), *y = output<float>(2 * width);
    gather_u32_f32<<<blocks_for(2 * width), 1024>>>(2 * width, zeros<uint32_t>(2 * width), x, y, 1, 1, 2, 2);
    return gives(y + width, 10);
}

int main() { return confirm("gather, index as wide as x and narrower", gather_rows, 2, 1); }
