# torch/nearest2d: a launch was rejected (CUDA error: invalid argument), in the backward pass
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


def run(x, grad_y, out_h=1, out_w=1):
    y = F.interpolate(x, [out_h, out_w], mode='nearest')
    return [y, *torch.autograd.grad([y], [x], [grad_y])]


x = torch.full([1, 81940, 1, 26208], 1.0, dtype=torch.float32, device="cuda").requires_grad_()
grad_y = make([1, 81940, 1, 1], [81940, 1, 81940, 81940], 0, torch.float32, lambda i: 1.0)

run(x, grad_y)
torch.cuda.synchronize()
