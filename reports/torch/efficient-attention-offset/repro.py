# torch/attention_efficient: a misaligned memory access, in the forward pass
# Found by warpfuzz (PyTorch 2.11.0+cu130, NVIDIA H100 80GB HBM3).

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


def run(q, k, v, causal=0):
    with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.EFFICIENT_ATTENTION):
        y = F.scaled_dot_product_attention(q, k, v, is_causal=bool(causal))
        return [y]


q = torch.tensor(
    [-2.0, -1.0, -2.0, -1.0, -1.0, -2.0, -1.0, 0.0], dtype=torch.float32, device="cuda"
).reshape([1, 1, 1, 8]).requires_grad_()
k = torch.tensor(
    [-2.0, -2.0, -1.0, -1.0, 0.0, 0.0, 1.0, 1.0], dtype=torch.float32, device="cuda"
).as_strided([1, 1, 1, 8], [8, 8, 0, 1]).requires_grad_()
v = make(
    [1, 1, 1, 8],
    [8, 1, 8, 1],
    1,
    torch.float32,
    lambda i: 1 + (
        (
            mix(i * -7046029254386353131 + -8427829365686850312) >> 11 & 2**53 - 1
        ).double() * (9 / 2**53)
    ).long(),
).requires_grad_()

run(q, k, v)
torch.cuda.synchronize()
