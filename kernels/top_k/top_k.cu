// Selection, one block to a row: each round takes the best element that the last winner beats.
#include "../reduce.cuh"

template <typename T>
__global__ void __launch_bounds__(1024)
    top_k(View<T, 2> values, View<int, 2> indices, View<const T, 2> x, i64 rows, i64 cols, i64 k, int largest) {
    ROLLED for (i64 row = blockIdx.x; row < rows; row += gridDim.x) {
        Ranked<Wide<T>> last{0, -1};
        ROLLED for (i64 rank = 0; rank < k; ++rank) {
            Ranked<Wide<T>> best{0, -1};
            ROLLED for (i64 col = threadIdx.x; col < cols; col += blockDim.x) {
                const Ranked<Wide<T>> next{widen(x(row, col)), col};
                if ((rank == 0 || last.beats(next, largest)) && next.beats(best, largest)) best = next;
            }
            last = block_best(best, largest);
            if (threadIdx.x == 0) {
                values(row, rank) = last.value;
                indices(row, rank) = last.position;
            }
        }
    }
}
UP_TO_F64(top_k);
