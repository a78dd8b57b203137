# torch/embedding_bag: an illegal memory access, in the backward pass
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


def run(table, index, grad_y, mode=0):
    y = F.embedding_bag(index, table, mode=['sum', 'mean', 'max'][mode])
    return [y, *torch.autograd.grad([y], [table], [grad_y])]


table = apart(
    make(
        [1, 14521],
        [58084, 4],
        0,
        torch.float32,
        lambda i: (
            1000 + (mix(i * -7046029254386353131 + -8562573365591293764) >> 40).float() / 2**23
        ) * 2.0**0,
    )
).requires_grad_()
index = apart(
    make(
        [147892, 1],
        [33, 0],
        5,
        torch.int32,
        lambda i: 0 + (
            (
                mix((i % 165) * -7046029254386353131 + 5219681539532594312) >> 11 & 2**53 - 1
            ).double() * (1 / 2**53)
        ).long(),
    )
)
grad_y = apart(
    make(
        [147892, 14521],
        [14521, 1],
        1,
        torch.float32,
        lambda i: (
            0 + (
                mix((i % 72605) * -7046029254386353131 + 7089278069253070062) >> 40
            ).float() / 2**23
        ) * 2.0**0,
    )
)

try:
    run(table, index, grad_y)
finally:
    torch.cuda.synchronize()
