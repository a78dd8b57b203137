// Copies f32 into any layout and dtype, one thread to an element.
#include "../common.cuh"

struct Shape4 {
    i64 n0, n1, n2, n3;
};

template <typename T>
__global__ void strided_copy(View<T, 4> y, View<const float, 4> x, Shape4 shape) {
    i64 i0 = thread_number();
    const i64 i3 = take(i0, shape.n3), i2 = take(i0, shape.n2), i1 = take(i0, shape.n1);
    if (i0 < shape.n0) y(i0, i1, i2, i3) = T(x(i0, i1, i2, i3));
}
UP_TO_F64(strided_copy);
