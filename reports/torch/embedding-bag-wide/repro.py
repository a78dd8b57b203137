# torch/embedding_bag: a launch was rejected (CUDA error: invalid argument), in the backward pass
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


def run(table, index, grad_y, mode=0):
    y = F.embedding_bag(index, table, mode=['sum', 'mean', 'max'][mode])
    return [y, *torch.autograd.grad([y], [table], [grad_y])]


table = make(
    [1, 2147483647],
    [2147483647, 1],
    0,
    torch.bfloat16,
    lambda i: (
        0 + (mix((i % 65537) * -7046029254386353131 + -6243196589310685591) >> 40).float() / 2**23
    ) * 2.0**10,
).requires_grad_()
index = torch.tensor([0], dtype=torch.int32, device="cuda").as_strided([1, 1], [0, 1])
grad_y = make(
    [1, 2147483647],
    [2147483647, 1],
    0,
    torch.bfloat16,
    lambda i: (
        0 + (mix((i % 65537) * -7046029254386353131 + -5939899322180942268) >> 40).float() / 2**23
    ) * 2.0**3,
)

run(table, index, grad_y)
torch.cuda.synchronize()
