// index_select reads the indices as if contiguous, and applies their strides to the table.
#define CANDLE_SOURCE "indexing.cu"
#include "../confirm.cuh"

// Selects [0, 1] from [10, 20, 30, 40]. With stride 2 the indices are a column of [[0, 3], [1, 3]].
bool select_two(size_t stride) {
    uint32_t* ids = upload(stride == 1 ? std::vector<uint32_t>{0, 1} : std::vector<uint32_t>{0, 3, 1, 3});
    float *table = upload<float>({10, 20, 30, 40}), *y = output<float>(2);
    is_u32_f32<<<blocks_for(2), 1024>>>(2, 1, upload<size_t>({2, stride}), ids, table, y, 1, 4, 2, 1);
    return gives(y + 1, 20);
}

int main() { return confirm("index_select, index stride 1 and 2", select_two, 1, 2); }
