// Farthest-point sampling, one block to a cloud. The block size is a power of two.
#include "../common.cuh"

// `nearest` holds each point's squared distance to its nearest sample. `chosen` starts as -1.
template <typename T>
__global__ void __launch_bounds__(1024)
    farthest_points(i64* chosen, float* nearest, View<const T, 3> clouds, const i64* lengths, i64 points,
                    i64 features, i64 samples, int start) {
    extern __shared__ i64 best_point[];
    float* best_distance = reinterpret_cast<float*>(best_point + blockDim.x);

    const i64 n = blockIdx.x, me = threadIdx.x;
    const i64 length = lengths[n];
    chosen += n * samples;
    nearest += n * points;

    i64 last = start;
    if (me == 0) chosen[0] = last;
    ROLLED for (i64 step = 1; step < min(samples, length); ++step) {
        i64 my_point = 0;
        float my_distance = -1.0f;
        ROLLED for (i64 point = me; point < length; point += blockDim.x) {
            float distance = 0.0f;
            ROLLED for (i64 f = 0; f < features; ++f) {
                const float difference = widen(clouds(n, point, f)) - widen(clouds(n, last, f));
                distance += difference * difference;
            }
            if (step > 1) distance = fminf(distance, nearest[point]);
            nearest[point] = distance;
            if (distance > my_distance) {
                my_point = point;
                my_distance = distance;
            }
        }

        best_point[me] = my_point;
        best_distance[me] = my_distance;
        __syncthreads();
        ROLLED for (int span = blockDim.x / 2; span > 0; span /= 2) {
            if (me < span && best_distance[me + span] > best_distance[me]) {
                best_point[me] = best_point[me + span];
                best_distance[me] = best_distance[me + span];
            }
            __syncthreads();
        }
        last = best_point[0];
        if (me == 0) chosen[step] = last;
        __syncthreads();  // The next step overwrites what others may still be reading.
    }
}
UP_TO_F32(farthest_points);
