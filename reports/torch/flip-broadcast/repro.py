# torch/flip: out-of-bounds write into the guard around a buffer, in the backward pass
# Found by warpfuzz (PyTorch 2.11.0+cu130, NVIDIA H100 80GB HBM3).
# If it passes, run it under:
#   PYTORCH_NO_CUDA_MEMORY_CACHING=1 compute-sanitizer --error-exitcode 1 python

import os

os.environ["PYTORCH_CUDA_ALLOC_CONF"] = "expandable_segments:True"

import torch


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


def run(x, grad_y):
    y = x.flip(1)
    return [y, *torch.autograd.grad([y], [x], [grad_y])]


x = apart(torch.full([1, 27258, 46339], 1.0, dtype=torch.bfloat16, device="cuda")).requires_grad_()
grad_y = apart(make([1, 27258, 46339], [27258, 1, 0], 0, torch.bfloat16, lambda i: 1.0))

try:
    run(x, grad_y)
    # Equal values hide a stray read, so it runs again on others.
    torch.manual_seed(0)
    x.data.uniform_(1, 9)
    got = run(x, grad_y)
finally:
    torch.cuda.synchronize()
want = run(on_cpu(x[:, :, 46338:46339]), on_cpu(grad_y[:, :, 46338:46339]))
torch.testing.assert_close(
    got[1][:, :, 46338:46339].cpu().double(), want[1].double(), rtol=0.1, atol=0.1, equal_nan=True
)
want = run(on_cpu(x[:, :, 0:1]), on_cpu(grad_y[:, :, 0:1]))
torch.testing.assert_close(
    got[1][:, :, 0:1].cpu().double(), want[1].double(), rtol=0.1, atol=0.1, equal_nan=True
)
want = run(on_cpu(x[:, :, 10159:10160]), on_cpu(grad_y[:, :, 10159:10160]))
torch.testing.assert_close(
    got[1][:, :, 10159:10160].cpu().double(), want[1].double(), rtol=0.1, atol=0.1, equal_nan=True
)
