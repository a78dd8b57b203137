# torch/attention_efficient: an illegal memory access, in the backward pass
# Found by warpfuzz (PyTorch 2.11.0+cu130, NVIDIA H100 80GB HBM3).
# If it passes, run it under:
#   PYTORCH_NO_CUDA_MEMORY_CACHING=1 compute-sanitizer --error-exitcode 1 python

import os

os.environ["PYTORCH_CUDA_ALLOC_CONF"] = "expandable_segments:True"

import torch
import torch.nn.functional as F


# Takes the first range of addresses, which may lie beside the driver's own memory.
spacer = torch.empty(1, device="cuda")


def apart(tensor):
    """Each stream's tensors lie far from the rest, so that a stray access faults."""
    torch.cuda.synchronize()
    torch.cuda.set_stream(torch.cuda.Stream())
    return tensor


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
    with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.EFFICIENT_ATTENTION):
        y = F.scaled_dot_product_attention(q, k, v, is_causal=bool(causal))
        return [y, *torch.autograd.grad([y], [q, k, v], [grad_y])]


q = apart(
    make([1, 5, 2, 8], [80, 16, 8, 1], 0, torch.float32, lambda i: (-2 + i // 80).clamp(max=-2))
).requires_grad_()
k = apart(
    make(
        [1, 5, 8, 8],
        [64, 1610612736, 8, 1],
        0,
        torch.float32,
        lambda i: (-2 + i // 1610612752).clamp(max=1),
    )
).requires_grad_()
v = apart(
    make(
        [1, 5, 8, 8],
        [320, 64, 8, 1],
        0,
        torch.float32,
        lambda i: 1 + (
            (
                mix(i * -7046029254386353131 + 1475266703241315638) >> 11 & 2**53 - 1
            ).double() * (9 / 2**53)
        ).long(),
    )
).requires_grad_()
grad_y = apart(
    make(
        [1, 5, 2, 8],
        [16, 1610612736, 8, 1],
        0,
        torch.float32,
        lambda i: -3 + (
            (
                mix(i * -7046029254386353131 + -5184019398254739797) >> 11 & 2**53 - 1
            ).double() * (7 / 2**53)
        ).long(),
    )
)

try:
    got = run(q, k, v, grad_y)
finally:
    torch.cuda.synchronize()
want = run(on_cpu(q), on_cpu(k), on_cpu(v), on_cpu(grad_y), reference=True)
torch.testing.assert_close(
    got[1].cpu().double(), want[1].double(), rtol=0.1, atol=0.1, equal_nan=True
)
