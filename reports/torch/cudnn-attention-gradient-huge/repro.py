# torch/attention_cudnn: `grad_k`[1013, 127, 0, 0] is -0.007873535, expected 0.003828937 within
# 5.1e-4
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


def run(q, k, v, grad_y, causal=0, reference=False):
    if reference:
        y = F.scaled_dot_product_attention(q, k, v, is_causal=bool(causal))
        return [y, *torch.autograd.grad([y], [q, k, v], [grad_y])]
    with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.CUDNN_ATTENTION):
        y = F.scaled_dot_product_attention(q, k, v, is_causal=bool(causal))
        return [y, *torch.autograd.grad([y], [q, k, v], [grad_y])]


q = make(
    [1014, 128, 65, 256],
    [2129920, 16640, 256, 1],
    0,
    torch.bfloat16,
    lambda i: (
        0 + (mix(i * -7046029254386353131 + -2640075804581266484) >> 40).float() / 2**23
    ) * 2.0**0,
).requires_grad_()
k = make(
    [1014, 128, 2, 256],
    [65536, 512, 256, 1],
    0,
    torch.bfloat16,
    lambda i: (
        0 + (mix(i * -7046029254386353131 + 4579202471770496727) >> 40).float() / 2**23
    ) * 2.0**0,
).requires_grad_()
v = make(
    [1014, 128, 2, 256],
    [65536, 512, 256, 1],
    0,
    torch.bfloat16,
    lambda i: (
        0 + (mix(i * -7046029254386353131 + 2583238099300254737) >> 40).float() / 2**23
    ) * 2.0**3,
).requires_grad_()
grad_y = make(
    [1014, 128, 65, 256],
    [2129920, 16640, 256, 1],
    0,
    torch.bfloat16,
    lambda i: (
        0 + (mix(i * -7046029254386353131 + 5603236809773393623) >> 40).float() / 2**23
    ) * 2.0**-10,
)

got = run(q, k, v, grad_y)
torch.cuda.synchronize()
want = run(
    on_cpu(q[1013:1014, 127:128]),
    on_cpu(k[1013:1014, 127:128]),
    on_cpu(v[1013:1014, 127:128]),
    on_cpu(grad_y[1013:1014, 127:128]),
    reference=True,
)
torch.testing.assert_close(
    got[2][1013, 127, 0, 0].item(), want[2][0, 0, 0, 0].item(), rtol=0, atol=5.06e-4, equal_nan=True
)
