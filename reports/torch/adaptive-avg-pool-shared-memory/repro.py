# torch/adaptive_avg_pool1d: it raised RuntimeError: false INTERNAL ASSERT FAILED at
# "/pytorch/aten/src/ATen/native/cuda/AdaptiveAveragePooling.cu":708, please report a bug to
# PyTorch. Couldn't reduce launch bounds to accommodate sharedMemPerBlock limit, in the backward
# pass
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


def run(x, grad_y, out_w=7):
    y = F.adaptive_avg_pool1d(x, [out_w])
    return [y, *torch.autograd.grad([y], [x], [grad_y])]


x = make([1, 1, 6140], [6140, 1, 1], 0, torch.float32, lambda i: 1.0).requires_grad_()
grad_y = torch.full([1, 1, 7], 1.0, dtype=torch.float32, device="cuda")

run(x, grad_y)
torch.cuda.synchronize()
