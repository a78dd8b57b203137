# torch/max_pool2d: a launch was rejected (CUDA error: invalid argument), in the forward pass
# Found by warpfuzz (PyTorch 2.11.0+cu130, NVIDIA H200).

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


def run(
    x,
    kernel_h=1,
    kernel_w=1,
    stride_h=1,
    stride_w=1,
    padding_h=0,
    padding_w=0,
    ceil_mode=0,
    dilation_h=1,
    dilation_w=1,
):
    y = F.max_pool2d(
        x,
        [kernel_h, kernel_w],
        [stride_h, stride_w],
        [padding_h, padding_w],
        [dilation_h, dilation_w],
        bool(ceil_mode),
    )
    return [y]


x = make(
    [1, 1, 1, 2147481601], [2147481601, 1, 2147481601, 1], 0, torch.float32, lambda i: 1.0
).requires_grad_()

run(x)
torch.cuda.synchronize()
