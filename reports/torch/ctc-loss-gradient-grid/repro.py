# torch/ctc_loss: a launch was rejected (CUDA error: invalid argument), in the backward pass
# Found by warpfuzz (PyTorch 2.11.0+cu130, NVIDIA H200).

import torch
import torch.nn.functional as F


def random_bits(i, seed):
    """SplitMix64, which gives each position its own random bits."""
    z = (i + 1) * -7046029254386353131 + seed
    for shift, factor in [(30, -4658895280553007687), (27, -7723592293110705685), (31, 1)]:
        z = (z ^ (z >> shift & (1 << 64 - shift) - 1)) * factor
    return z


def random_int(i, seed, low, high):
    """From low to high, with both ends."""
    bits = random_bits(i, seed) >> 11 & 2**53 - 1
    return low + (bits.double() * ((high - low + 1) / 2**53)).long()


def make(shape, strides, offset, dtype, value, patches=()):
    """A tensor that holds value(i) at position i of its storage, except where it is patched."""
    span = 0 if 0 in shape else 1 + sum((n - 1) * step for n, step in zip(shape, strides))
    flat = torch.empty(offset + span, dtype=dtype, device="cuda")
    for at in range(0, span, 2**26):
        flat[offset + at :][: 2**26] = value(torch.arange(at, min(at + 2**26, span), device="cuda"))
    for at, patch in patches:
        flat[offset + at] = patch
    return flat.as_strided(shape, strides, offset)


def run(x, target, grad_y, frames=1024, batch=149797, labels=1):
    y = F.ctc_loss(
        x.log_softmax(2),
        target,
        torch.full([batch], frames),
        torch.full([batch], labels),
        reduction='none',
    )
    return [y, *torch.autograd.grad([y], [x], [grad_y])]


x = make(
    [1024, 149797, 14],
    [149797, 1, 0],
    0,
    torch.float32,
    lambda i: random_int(i, -4704498248087697046, 1, 3),
).requires_grad_()
target = make([149797, 1], [2, 1], 0, torch.int64, lambda i: (2 + i // 299593).clamp(max=2))
grad_y = torch.tensor([2.0], dtype=torch.float32, device="cuda").as_strided([149797], [0])

run(x, target, grad_y)
torch.cuda.synchronize()
