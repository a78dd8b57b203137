// The greatest element along the middle axis, one block to an output.
#include "../reduce.cuh"

template <typename T>
__global__ void __launch_bounds__(1024)
    argmax(View<i64, 2> indices, View<T, 2> values, View<const T, 3> x, i64 outer, i64 length, i64 inner) {
    ROLLED for (i64 output = blockIdx.x; output < outer * inner; output += gridDim.x) {
        i64 o = output;
        const i64 i = take(o, inner);
        Ranked<Wide<T>> best{0, -1};
        ROLLED for (i64 at = threadIdx.x; at < length; at += blockDim.x) {
            const Ranked<Wide<T>> next{widen(x(o, at, i)), at};
            if (next.beats(best, true)) best = next;
        }
        best = block_best(best, true);
        if (threadIdx.x == 0) {
            indices(o, i) = best.position;
            values(o, i) = best.value;
        }
    }
}
UP_TO_F64(argmax);
