// Selects rows of a table, one thread to an element of y.
#include "../common.cuh"

struct Sizes {
    i64 outer, count, inner, rows;
};

// An invalid index raises `rejected`. An assert would take the caller's CUDA context with it.
template <typename T>
__global__ void index_select(View<T, 3> y, View<const T, 3> table, View<const i64, 1> index, Sizes sizes,
                             int* rejected) {
    i64 o = thread_number();
    const i64 i = take(o, sizes.inner), j = take(o, sizes.count);
    if (o >= sizes.outer) return;

    const i64 row = index(j);
    if (row < -sizes.rows || row >= sizes.rows) {
        atomicOr(rejected, 1);
        return;
    }
    y(o, j, i) = table(o, row < 0 ? row + sizes.rows : row, i);
}
UP_TO_F64(index_select);
