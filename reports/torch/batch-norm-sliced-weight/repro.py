# torch/batch_norm1d_native: an illegal memory access, in the forward pass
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


def on_cpu(tensor):
    """A contiguous copy, since the CPU's kernels have bugs of their own in other layouts."""
    dtype = torch.float64 if tensor.is_floating_point() else tensor.dtype
    return tensor.to("cpu", dtype).clone(memory_format=torch.contiguous_format)


def run(x, weight, bias, reference=False):
    if reference:
        y = F.batch_norm(x, None, None, weight, bias, True, eps=0.5)
        return [y]
    with torch.backends.cudnn.flags(enabled=False):
        y = F.batch_norm(x, None, None, weight, bias, True, eps=0.5)
        return [y]


x = apart(torch.full([1, 2, 2], 1.0, dtype=torch.float32, device="cuda")).requires_grad_()
weight = apart(make([2], [2147483648], 0, torch.float32, lambda i: 1.0)).requires_grad_()
bias = apart(torch.full([2], 1.0, dtype=torch.float32, device="cuda")).requires_grad_()

try:
    got = run(x, weight, bias)
finally:
    torch.cuda.synchronize()
want = run(on_cpu(x), on_cpu(weight), on_cpu(bias), reference=True)
torch.testing.assert_close(
    got[0].cpu().double(), want[0].double(), rtol=0.1, atol=0.1, equal_nan=True
)
