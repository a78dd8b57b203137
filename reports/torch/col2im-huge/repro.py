# torch/conv1d_native: an illegal memory access, in the backward pass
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


def run(
    x,
    weight,
    bias,
    grad_y,
    groups=1,
    stride_w=2147483647,
    dilation_w=1,
    padding_w=0,
    reference=False,
):
    if reference:
        y = F.conv1d(x, weight, bias, [stride_w], [padding_w], [dilation_w], groups)
        return [y, *torch.autograd.grad([y], [x, weight, bias], [grad_y])]
    with torch.backends.cudnn.flags(enabled=False):
        y = F.conv1d(x, weight, bias, [stride_w], [padding_w], [dilation_w], groups)
        return [y, *torch.autograd.grad([y], [x, weight, bias], [grad_y])]


x = apart(
    make(
        [1, 1, 2147494616],
        [2147494616, 2147494616, 1],
        0,
        torch.bfloat16,
        lambda i: 0.0,
        patches=[
            (2147494615, 16),
            (2147483648, 16),
            (2147483647, 5),
            (1668218851, 3),
            (1640761962, 2),
            (1073741824, 8),
            (1073741823, 6),
            (677929220, 1),
            (667036728, 16),
            (16777216, 16),
            (16777215, 8),
            (0, 8),
        ],
    )
).requires_grad_()
weight = apart(
    torch.tensor([2.0], dtype=torch.bfloat16, device="cuda").reshape([1, 1, 1])
).requires_grad_()
bias = apart(
    torch.tensor([69.0], dtype=torch.bfloat16, device="cuda").reshape([1])
).requires_grad_()
grad_y = apart(torch.tensor([-65.0, 47.0], dtype=torch.bfloat16, device="cuda").reshape([1, 1, 2]))

try:
    run(x, weight, bias, grad_y)
finally:
    torch.cuda.synchronize()
