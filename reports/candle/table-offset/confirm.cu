// index_select holds the table's offset in an unsigned int, so it reads from 2^32 elements earlier.
#define CANDLE_SOURCE "indexing.cu"
#include "../confirm.cuh"

bool select_last_row(size_t rows) {
    float *table = zeros<float>(rows * 4), *y = output<float>(4);
    store(table + (rows - 1) * 4, 7.0f);
    uint32_t* ids = upload<uint32_t>({uint32_t(rows - 1)});
    is_u32_f32<<<blocks_for(4), 1024>>>(4, 1, upload<size_t>({1, 1}), ids, table, y, 1, rows, 1, 4);
    return gives(y, 7);
}

int main() { return confirm("index_select, 2^30 and 2^30 + 1 rows of 4", select_last_row, TWO_32 / 4, TWO_32 / 4 + 1); }
