// BUG: the column buffer is read through a 32-bit index.
#define ONLY_F32
#include "../../conv_transpose3d/conv_transpose3d.cu"

extern "C" __global__ void fold_int32(View<float, 5> y, const float* columns, Geometry geometry) {
    fold_with(y, geometry, [=](int index) { return columns[index]; });
}
