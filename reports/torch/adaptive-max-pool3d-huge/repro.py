# torch/adaptive_max_pool3d: an illegal memory access, in the backward pass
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


def on_cpu(tensor):
    """A contiguous copy, since the CPU's kernels have bugs of their own in other layouts."""
    dtype = torch.float64 if tensor.is_floating_point() else tensor.dtype
    return tensor.to("cpu", dtype).clone(memory_format=torch.contiguous_format)


def run(x, grad_y, out_d=1, out_h=1, out_w=1):
    y = F.adaptive_max_pool3d(x, [out_d, out_h, out_w])
    return [y, *torch.autograd.grad([y], [x], [grad_y])]


x = apart(
    torch.full([1, 8073271, 1, 1, 266], 1.0, dtype=torch.float32, device="cuda")
).requires_grad_()
grad_y = apart(torch.full([1, 8073271, 1, 1, 1], 1.0, dtype=torch.float32, device="cuda"))

try:
    run(x, grad_y)
    # Equal values hide a stray read, so it runs again on others.
    torch.manual_seed(0)
    x.data.uniform_(1, 9)
    grad_y.data.uniform_(1, 9)
    got = run(x, grad_y)
finally:
    torch.cuda.synchronize()
want = run(on_cpu(x[:, 8073210:8073271]), on_cpu(grad_y[:, 8073210:8073271]))
torch.testing.assert_close(
    got[1][:, 8073210:8073271].cpu().double(), want[1].double(), rtol=0.1, atol=0.1, equal_nan=True
)
want = run(on_cpu(x[:, 0:61]), on_cpu(grad_y[:, 0:61]))
torch.testing.assert_close(
    got[1][:, 0:61].cpu().double(), want[1].double(), rtol=0.1, atol=0.1, equal_nan=True
)
want = run(on_cpu(x[:, 434321:434382]), on_cpu(grad_y[:, 434321:434382]))
torch.testing.assert_close(
    got[1][:, 434321:434382].cpu().double(), want[1].double(), rtol=0.1, atol=0.1, equal_nan=True
)
