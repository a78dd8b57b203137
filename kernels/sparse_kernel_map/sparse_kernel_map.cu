// Builds a sparse convolution's kernel map with an open-addressing hash table of output points.
#include "../common.cuh"

struct Point {
    int b, x, y, z;
};

struct Geometry {
    i64 points;
    int out_x, out_y, out_z, kernel, stride, padding;

    __device__ int taps() const { return kernel * kernel * kernel; }

    __device__ i64 key(Point p) const { return (((i64)p.b * out_x + p.x) * out_y + p.y) * out_z + p.z; }

    // Turns an input point into the output that it feeds through `tap`, if there is one.
    __device__ bool feed(Point& p, int tap) const {
        return feed(p.x, tap / (kernel * kernel), out_x) && feed(p.y, tap / kernel % kernel, out_y) &&
               feed(p.z, tap % kernel, out_z);
    }

    __device__ bool feed(int& at, int tap, int extent) const {
        const int scaled = at + padding - tap;
        at = scaled / stride;
        return scaled >= 0 && scaled % stride == 0 && at < extent;
    }
};

// Linear probing over a power of two of slots. Every search ends after one lap, so a full table is safe.
struct Table {
    static constexpr u64 EMPTY = ~0ull;
    u64* keys;
    int* rows;
    i64 slots;

    __device__ i64 slot(i64 key, i64 probe) const {
        u64 hash = (u64)key * 0x9e3779b97f4a7c15ull;
        hash = (hash ^ hash >> 32) * 0xd6e8feb86659fd93ull;
        return ((hash >> 24) + probe) & (slots - 1);
    }

    // The slot that the caller claimed, or -1 if the key was there already.
    __device__ i64 claim(i64 key) const {
        for (i64 probe = 0; probe < slots; ++probe) {
            const u64 before = atomicCAS(&keys[slot(key, probe)], EMPTY, (u64)key);
            if (before == EMPTY) return slot(key, probe);
            if (before == (u64)key) break;
        }
        return -1;
    }

    // The key's row, or -1.
    __device__ int find(i64 key) const {
        for (i64 probe = 0; probe < slots; ++probe) {
            const u64 found = keys[slot(key, probe)];
            if (found == (u64)key) return rows[slot(key, probe)];
            if (found == EMPTY) break;
        }
        return -1;
    }
};

// One thread to an input and tap; with stride 1, one to an input.
extern "C" __global__ void insert_outputs(int* count, Point* out_coords, Table table, const Point* coords, Geometry g) {
    i64 input = thread_number();
    const int tap = take(input, g.stride == 1 ? 1 : g.taps());
    if (input >= g.points) return;
    Point point = coords[input];
    if (g.stride > 1 && !g.feed(point, tap)) return;

    const i64 slot = table.claim(g.key(point));
    if (slot < 0) return;
    const int row = atomicAdd(count, 1);
    table.rows[slot] = row;
    out_coords[row] = point;
}

// One thread to an input and tap. `map` starts as -1.
extern "C" __global__ void fill_map(int* map, Table table, const Point* coords, Geometry g) {
    i64 input = thread_number();
    const int tap = take(input, g.taps());
    if (input >= g.points) return;
    Point point = coords[input];
    if (!g.feed(point, tap)) return;

    const int row = table.find(g.key(point));
    if (row >= 0) map[(i64)row * g.taps() + tap] = input;
}
