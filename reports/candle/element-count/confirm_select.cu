// The grid comes from `count as u32`, so 2^32 elements get no blocks.
// Do not try a few more or fewer: the kernel's 32-bit loop counter would never get there.
#define CANDLE_SOURCE "indexing.cu"
#include "../confirm.cuh"

bool select_rows(size_t count) {
    const size_t numel = count * 1024;
    half *table = zeros<half>(1024), *y = output<half>(numel);
    size_t* info = upload<size_t>({count, 1});
    is_u32_f16<<<blocks_for(numel), 1024>>>(numel, 1, info, zeros<uint32_t>(count), table, y, 1, 1, count, 1024);
    return gives(y + numel - 1, 0);
}

int main() { return confirm("index_select, 2^31 and 2^32 elements", select_rows, TWO_31 / 1024, TWO_32 / 1024); }
