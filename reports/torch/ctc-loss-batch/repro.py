# torch/ctc_loss: a launch was rejected (CUDA error: invalid argument), in the forward pass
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


def run(x, target, frames=6, batch=15958273, labels=3):
    y = F.ctc_loss(
        x.log_softmax(2),
        target,
        torch.full([batch], frames),
        torch.full([batch], labels),
        reduction='none',
    )
    return [y]


x = make(
    [6, 15958273, 5],
    [79791365, 1, 15958273],
    0,
    torch.float64,
    lambda i: (
        0 + (mix(i * -7046029254386353131 + -8654231850827489303) >> 11).double() / 2**52
    ) * 2.0**1,
).requires_grad_()
target = make(
    [15958273, 3],
    [3, 1],
    0,
    torch.int64,
    lambda i: 4 + (
        (
            mix(i * -7046029254386353131 + 946968400427707704) >> 11 & 2**53 - 1
        ).double() * (1 / 2**53)
    ).long(),
)

run(x, target)
torch.cuda.synchronize()
