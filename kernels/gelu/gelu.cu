#include "../elementwise.cuh"

template <typename T>
__global__ void gelu(View<T, 2> y, View<const T, 2> x, i64 rows, i64 cols, int approximate) {
    using W = Wide<T>;
    constexpr W ROOT_OF_2_OVER_PI = M_2_SQRTPI * M_SQRT1_2;
    apply(y, x, rows, cols, [=](W x) {
        const W step = approximate ? tanh(ROOT_OF_2_OVER_PI * (x + W(0.044715) * x * x * x)) : erf(x * W(M_SQRT1_2));
        return W(0.5) * x * (1 + step);
    });
}
UP_TO_F64(gelu);
