// Arithmetic on two tensors, one thread to an element. A broadcast axis comes with stride 0.
#include "../common.cuh"

enum Operation { ADD, SUBTRACT, MULTIPLY, DIVIDE };

template <typename T>
__global__ void binary(View<T, 3> y, View<const T, 3> a, View<const T, 3> b, i64 n0, i64 n1, i64 n2, int operation) {
    i64 i0 = thread_number();
    const i64 i2 = take(i0, n2), i1 = take(i0, n1);
    if (i0 >= n0) return;

    const Wide<T> left = a(i0, i1, i2), right = b(i0, i1, i2);
    y(i0, i1, i2) = operation == ADD        ? left + right
                    : operation == SUBTRACT ? left - right
                    : operation == MULTIPLY ? left * right
                                            : left / right;
}
UP_TO_F64(binary);
