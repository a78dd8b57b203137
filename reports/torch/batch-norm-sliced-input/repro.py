# torch/batch_norm2d: an illegal memory access, in the backward pass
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


def make(shape, strides, offset, dtype, value, patches=()):
    """A tensor that holds value(i) at position i of its storage, except where it is patched."""
    span = 0 if 0 in shape else 1 + sum((n - 1) * step for n, step in zip(shape, strides))
    flat = torch.empty(offset + span, dtype=dtype, device="cuda")
    for at in range(0, span, 2**26):
        flat[offset + at :][: 2**26] = value(torch.arange(at, min(at + 2**26, span), device="cuda"))
    for at, patch in patches:
        flat[offset + at] = patch
    return flat.as_strided(shape, strides, offset)


def run(x, weight, bias, grad_y):
    y = F.batch_norm(x, None, None, weight, bias, True, eps=0.5)
    return [y, *torch.autograd.grad([y], [x, weight, bias], [grad_y])]


x = apart(
    make(
        [28374, 1803, 3, 7],
        [75726, 42, 14, 2],
        0,
        torch.bfloat16,
        lambda i: (1 + i // 1).clamp(max=100),
    )
).requires_grad_()
weight = apart(torch.full([1803], 1.0, dtype=torch.bfloat16, device="cuda")).requires_grad_()
bias = apart(torch.full([1803], 1.0, dtype=torch.bfloat16, device="cuda")).requires_grad_()
grad_y = apart(torch.full([28374, 1803, 3, 7], 1.0, dtype=torch.bfloat16, device="cuda"))

try:
    run(x, weight, bias, grad_y)
    # Equal values hide a stray read, so it runs again on others.
    torch.manual_seed(0)
    grad_y.data.uniform_(1, 9)
    run(x, weight, bias, grad_y)
finally:
    torch.cuda.synchronize()
