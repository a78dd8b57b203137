// rope steps from one batch item's table to the next by the sequence's length, not by the table's.
#define CANDLE_SOURCE "reduce.cu"
#include "../confirm.cuh"

// Two batch items of one position, each x = [1, 0], so y[b, 0] is cos[b, 0].
bool rotate(size_t table_length) {
    float *x = upload<float>({1, 0, 1, 0}), *y = output<float>(4);
    float *cos = zeros<float>(2 * table_length), *sin = zeros<float>(2 * table_length);
    store(cos + table_length, 0.5f);
    rope_f32<<<blocks_for(2), 1024>>>(x, cos, sin, y, 2, 2, 2, 2);
    return gives(y + 2, 0.5);
}

int main() { return confirm("rope, tables of 1 and 2 positions for a sequence of 1", rotate, 1, 2); }
