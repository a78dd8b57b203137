# torch/fractional_max_pool2d: a device-side assertion failed, in the backward pass
# Found by warpfuzz (PyTorch 2.11.0+cu130, NVIDIA H100 80GB HBM3).

import torch
import torch.nn.functional as F


def make(shape, strides, offset, dtype, value, patches=()):
    """A tensor that holds value(i) at position i of its storage, except where it is patched."""
    span = 0 if 0 in shape else 1 + sum((n - 1) * step for n, step in zip(shape, strides))
    flat = torch.empty(offset + span, dtype=dtype, device="cuda")
    for at in range(0, span, 2**26):
        flat[offset + at :][: 2**26] = value(torch.arange(at, min(at + 2**26, span), device="cuda"))
    for at, patch in patches:
        flat[offset + at] = patch
    return flat.as_strided(shape, strides, offset)


def run(x, grad_y, batch=1, channels=1, out_h=1, out_w=1, kernel_h=2, kernel_w=3):
    y = F.fractional_max_pool2d(
        x,
        [kernel_h, kernel_w],
        [out_h, out_w],
        _random_samples=x.new_full([batch, channels, 2], 0.4321),
    )
    return [y, *torch.autograd.grad([y], [x], [grad_y])]


x = make(
    [1, 1, 4097, 1048576],
    [4296015872, 4296015872, 1048576, 1],
    0,
    torch.float32,
    lambda i: 0.0,
    patches=[
        (4296015871, 3),
        (4294967296, 12),
        (4294967295, 11),
        (3204627330, 8),
        (3115749483, 15),
        (2147483648, 6),
        (2147483647, 11),
        (1073741824, 4),
        (1073741823, 10),
        (834724843, 3),
        (806111542, 8),
        (0, 1),
    ],
).requires_grad_()
grad_y = torch.tensor([0.0], dtype=torch.float32, device="cuda").reshape([1, 1, 1, 1])

run(x, grad_y)
torch.cuda.synchronize()
