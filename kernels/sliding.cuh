// One axis of a convolution or a pooling.
#pragma once

#include "common.cuh"

struct Slide {
    i64 in, out;
    int kernel, stride, dilation, padding;

    // What `tap` reads for output position `at`. It may lie in the padding.
    __device__ i64 position(i64 at, int tap) const { return at * stride - padding + (i64)tap * dilation; }

    __device__ bool holds(i64 position) const { return position >= 0 && position < in; }
};
