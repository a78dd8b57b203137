# torch/attention_cudnn: `y`[0, 0, 0, 0] is NaN, expected 2.620737 within 7.4e-2
# Found by warpfuzz (PyTorch 2.11.0+cu130, NVIDIA H100 80GB HBM3).
# If it passes, run it under:
#   PYTORCH_NO_CUDA_MEMORY_CACHING=1 compute-sanitizer --error-exitcode 1 python

import torch
import torch.nn.functional as F


def mix(z):
    """SplitMix64, which gives each position its own random bits."""
    for shift, factor in [(30, -4658895280553007687), (27, -7723592293110705685), (31, 1)]:
        z = (z ^ (z >> shift & (1 << 64 - shift) - 1)) * factor
    return z


def make(shape, strides, offset, dtype, value, patches=()):
    """A tensor that holds value(i) at position i of its storage, except where it is patched."""
    span = 0 if 0 in shape else 1 + sum((n - 1) * step for n, step in zip(shape, strides))
    flat = torch.empty(offset + span, dtype=dtype, device="cuda")
    for at in range(0, span, 2**26):
        flat[offset + at :][: 2**26] = value(torch.arange(at, min(at + 2**26, span), device="cuda"))
    for at, patch in patches:
        flat[offset + at] = patch
    return flat.as_strided(shape, strides, offset)


def on_cpu(tensor):
    """A contiguous copy, since the CPU's kernels have bugs of their own in other layouts."""
    dtype = torch.float64 if tensor.is_floating_point() else tensor.dtype
    return tensor.to("cpu", dtype).clone(memory_format=torch.contiguous_format)


def run(q, k, v, causal=0, reference=False):
    if reference:
        y = F.scaled_dot_product_attention(q, k, v, is_causal=bool(causal))
        return [y]
    with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.CUDNN_ATTENTION):
        y = F.scaled_dot_product_attention(q, k, v, is_causal=bool(causal))
        return [y]


q = make(
    [1, 3, 3, 8],
    [24, 2147483648, 8, 1],
    5,
    torch.bfloat16,
    lambda i: (
        0 + (mix(i * -7046029254386353131 + -3417162208693755246) >> 40).float() / 2**23
    ) * 2.0**0,
).requires_grad_()
k = make(
    [1, 3, 5, 8],
    [24, 8, 1073741824, 1],
    5,
    torch.bfloat16,
    lambda i: (
        0 + (mix(i * -7046029254386353131 + -7885597188818482627) >> 40).float() / 2**23
    ) * 2.0**0,
).requires_grad_()
v = make(
    [1, 3, 5, 8],
    [40, 536870912, 8, 1],
    0,
    torch.bfloat16,
    lambda i: (
        0 + (mix(i * -7046029254386353131 + 9191611723741307793) >> 40).float() / 2**23
    ) * 2.0**3,
).requires_grad_()

# A read before the first element then shows.
q.data.as_strided([5], [1], 0).fill_(torch.nan)
k.data.as_strided([5], [1], 0).fill_(torch.nan)
got = run(q, k, v)
torch.cuda.synchronize()
want = run(on_cpu(q), on_cpu(k), on_cpu(v), reference=True)
torch.testing.assert_close(
    got[0][0, 0, 0, 0].item(), want[0][0, 0, 0, 0].item(), rtol=0, atol=7.43e-2, equal_nan=True
)
