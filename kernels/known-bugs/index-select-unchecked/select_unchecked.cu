// BUG: nothing checks that an index lies within the table.
#define ONLY_F32
#include "../../index_select/index_select.cu"

extern "C" __global__ void select_unchecked(View<float, 3> y, View<const float, 3> table, View<const i64, 1> index,
                                            Sizes sizes) {
    i64 o = thread_number();
    const i64 i = take(o, sizes.inner), j = take(o, sizes.count);
    if (o >= sizes.outer) return;

    const i64 row = index(j) < 0 ? index(j) + sizes.rows : index(j);
    y(o, j, i) = table.data[o * table.stride[0] + row * table.stride[1] + i * table.stride[2]];
}
