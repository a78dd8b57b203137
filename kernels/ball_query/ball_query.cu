// Ball query, one warp to a centre. A ballot gives each point within the ball its slot.
#include "../common.cuh"

struct Sizes {
    i64 batch, centres, samples, points;
};

template <typename T>
__global__ void ball_query(View<int, 3> indices, View<const T, 3> clouds, View<const T, 3> queries, Sizes sizes,
                           float radius, int pad_with_first) {
    const int lane = threadIdx.x % 32;
    i64 n = thread_number() / 32;
    const i64 centre = take(n, sizes.centres);
    if (n >= sizes.batch) return;

    i64 found = 0, first = 0;
    ROLLED for (i64 start = 0; start < sizes.points && found < sizes.samples; start += 32) {
        const i64 point = start + lane;
        float distance = 0;
        ROLLED for (int axis = 0; point < sizes.points && axis < 3; ++axis) {
            const float difference = widen(clouds(n, point, axis)) - widen(queries(n, centre, axis));
            distance += difference * difference;
        }
        const bool within = point < sizes.points && distance < radius * radius;
        const unsigned hits = __ballot_sync(ALL_LANES, within);
        const i64 slot = found + __popc(hits & ((1u << lane) - 1));
        if (within && slot < sizes.samples) indices(n, centre, slot) = point;
        if (found == 0 && hits != 0) first = start + __ffs(hits) - 1;
        found += __popc(hits);
    }
    ROLLED for (i64 slot = found + lane; slot < sizes.samples; slot += 32) {
        indices(n, centre, slot) = pad_with_first ? first : -1;
    }
}
UP_TO_F32(ball_query);
