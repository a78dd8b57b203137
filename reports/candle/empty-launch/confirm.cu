// An empty output makes a grid of no blocks, which CUDA rejects.
#define CANDLE_SOURCE "indexing.cu"
#include "../confirm.cuh"

bool select_some(size_t count) {
    size_t* info = upload<size_t>({count, 1});
    is_u32_f32<<<blocks_for(count), 1024>>>(
        count, 1, info, zeros<uint32_t>(1), zeros<float>(1), output<float>(1), 1, 1, count, 1);
    return finished();
}

int main() { return confirm("index_select, 1 and 0 indices", select_some, 1, 0); }
