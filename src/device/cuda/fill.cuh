// `Fill::bits` of src/model/tensor/fill.rs, for the device.
#pragma once

using i64 = long long;
using u64 = unsigned long long;

enum Kind : u64 { NO_FILL, UNIFORM, REAL, RAMP, ROWS, LITERAL };
enum DType : u64 { F16, BF16, F32, F64, BOOL = 12 };

__device__ u64 mix(u64 seed, u64 offset) {
    u64 z = seed + (offset + 1) * 0x9e3779b97f4a7c15ull;
    z = (z ^ z >> 30) * 0xbf58476d1ce4e5b9ull;
    z = (z ^ z >> 27) * 0x94d049bb133111ebull;
    return z ^ z >> 31;
}

__device__ u64 encode_float(u64 dtype, float value) {
    const unsigned bits = __float_as_uint(value);
    if (dtype == F32) return bits;
    if (dtype == BF16) return (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
    unsigned short half;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(half) : "f"(value));
    return half;
}

__device__ u64 encode_int(u64 dtype, i64 value) {
    if (dtype == F64) return __double_as_longlong((double)value);
    if (dtype < F64) return encode_float(dtype, (float)value);
    return dtype == BOOL ? value != 0 : value;
}

template <class Filled>
__device__ u64 fill_bits(const Filled& r, const u64* words, u64 offset) {
#pragma unroll 1
    for (u64 i = 0; i < r.patch_count; ++i) {
        if (words[r.patches + 2 * i] == offset) return words[r.patches + 2 * i + 1];
    }
    if (r.period) offset %= r.period;
    const u64* table = words + r.table;
    switch (r.kind) {
        case UNIFORM: {  // a: seed, b: low, c: the number of values, where 0 stands for 2^64
            const u64 random = mix(r.a, offset);
            return encode_int(r.dtype, r.b + (r.c ? __umul64hi(random, r.c) : random));
        }
        case REAL: {  // a: seed, b: center, c: exponent
            const i64 random = mix(r.a, offset);
            const float scale = __uint_as_float((127 + (int)r.c) << 23);
            if (r.dtype == F64) {
                const double unit = (double)(random >> 11) * 0x1p-52;
                return __double_as_longlong(__dmul_rn(__dadd_rn((int)r.b, unit), scale));
            }
            const float unit = (float)(int)(random >> 40) * 0x1p-23f;
            return encode_float(r.dtype, __fmul_rn(__fadd_rn((int)r.b, unit), scale));
        }
        case RAMP:  // a: run, b: low, c: high - low
            return encode_int(r.dtype, r.b + min(offset / r.a, r.c));
        case ROWS: {  // a: columns, b: cells, c: step; the table has four words for each column
            const u64* column = table + 4 * (offset % r.a);
            const u64 cell = offset / r.a % r.b * r.c % r.b;
            const u64 origin = column[0], extent = column[1], pitch = column[2], inner_cells = column[3];
            return encode_int(r.dtype, origin + cell / inner_cells % extent * pitch);
        }
        default:  // a: the number of values
            return table[r.a == 1 ? 0 : offset % r.a];
    }
}
