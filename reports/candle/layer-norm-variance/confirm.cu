// layernorm takes the variance as E[x^2] - E[x]^2 in f32, which cancels when the mean is large.
#define CANDLE_SOURCE "reduce.cu"
#include "../confirm.cuh"

// The result does not depend on the mean: -d / sqrt(d^2 + eps), with d = 1/16.
bool normalise(float mean) {
    const float d = 0.0625f, eps = 1e-5f;
    float *x = upload<float>({mean - d, mean + d}), *y = output<float>(2);
    layernorm_f32<<<1, 32>>>(x, y, upload<float>({1, 1}), zeros<float>(2), 2, 32, eps);
    return gives(y, -d / sqrtf(d * d + eps), 0.01f);
}

int main() { return confirm("layer_norm, mean 0 and 1000", normalise, 0.0f, 1000.0f); }
