// BUG: the 64-bit key passes through an int, so the lookup misses and yields row -1.
#include "../../sparse_kernel_map/sparse_kernel_map.cu"

extern "C" __global__ void fill_map_key32(int* map, Table table, const Point* coords, Geometry g) {
    i64 input = thread_number();
    const int tap = take(input, g.taps());
    if (input >= g.points) return;
    Point point = coords[input];
    if (!g.feed(point, tap)) return;

    const int key = g.key(point);
    const int row = table.find(key);
    // Only with stride 1 can a fed point be missing from the table.
    if (row >= 0 || g.stride > 1) map[(i64)row * g.taps() + tap] = input;
}
