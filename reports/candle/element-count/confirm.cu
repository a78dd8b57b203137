// The grid comes from `count as u32`: no blocks at 2^32 elements, and too few past that.
#define CANDLE_SOURCE "conv.cu"
#include "../confirm.cuh"

// Each of these takes a window of one element over one row of zeros, and looks at the last element.
template <auto pool>
bool run_pool(size_t width) {
    half *x = zeros<half>(width), *y = output<half>(width);
    size_t* info = upload<size_t>({1, 1, 1, width, width, width, width, 1});
    pool<<<blocks_for(width), 1024>>>(width, 1, 1, 1, 1, info, x, y);
    return gives(y + width - 1, 0);
}

bool run_im2col(size_t width) {
    half *x = zeros<half>(width), *y = output<half>(width);
    size_t* info = upload<size_t>({1, 1, 1, width, width, width, width, 1});
    im2col_f16<<<blocks_for(width), 1024>>>(width, 1, width, 1, 1, 1, 0, 1, info, x, y);
    return gives(y + width - 1, 0);
}

bool run_im2col1d(size_t width) {
    half *x = zeros<half>(width), *y = output<half>(width);
    size_t* info = upload<size_t>({1, 1, width, width, width, 1});
    im2col1d_f16<<<blocks_for(width), 1024>>>(width, width, 1, 1, 0, 1, info, x, y);
    return gives(y + width - 1, 0);
}

bool run_conv_transpose(size_t width) {
    half *x = zeros<half>(width), *y = output<half>(width);
    size_t* info = upload<size_t>({1, 1, 1, width, width, width, width, 1, 1, 1, 1, 1, 1, 1, 1, 1});
    conv_transpose2d_f16<<<blocks_for(width), 1024>>>(width, width, 1, 1, 0, 0, 1, info, x, zeros<half>(1), y);
    return gives(y + width - 1, 0);
}

int main() {
    return confirm("max_pool2d, 2^32 - 1 and 2^32 elements", run_pool<max_pool2d_f16>, TWO_32 - 1, TWO_32) |
           confirm("avg_pool2d, 2^32 - 1 and 2^32 + 1 elements", run_pool<avg_pool2d_f16>, TWO_32 - 1, TWO_32 + 1) |
           confirm("im2col, 2^32 - 1 and 2^32 + 1 elements", run_im2col, TWO_32 - 1, TWO_32 + 1) |
           confirm("im2col1d, 2^32 - 1 and 2^32 + 1 elements", run_im2col1d, TWO_32 - 1, TWO_32 + 1) |
           confirm("conv_transpose2d, 2^31 and 2^32 + 1 elements", run_conv_transpose, TWO_31, TWO_32 + 1);
}
