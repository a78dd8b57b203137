# torch/replication_pad2d: an illegal memory access, in the forward pass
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


def run(x, before_h=0, before_w=0, after_h=0, after_w=3):
    y = F.pad(x, [before_w, after_w, before_h, after_h], 'replicate')
    return [y]


x = apart(
    torch.full([1, 1, 536872446, 1], 1.0, dtype=torch.float16, device="cuda")
).requires_grad_()

try:
    run(x)
    # Equal values hide a stray read, so it runs again on others.
    torch.manual_seed(0)
    x.data.uniform_(1, 9)
    got = run(x)
finally:
    torch.cuda.synchronize()
want = run(on_cpu(x[:, :, 536870398:536872446]))
torch.testing.assert_close(
    got[0][:, :, 536870398:536872446][:, :, 1:2048].cpu().double(),
    want[0][:, :, 1:2048].double(),
    rtol=0.1,
    atol=0.1,
    equal_nan=True,
)
want = run(on_cpu(x[:, :, 0:2048]))
torch.testing.assert_close(
    got[0][:, :, 0:2048][:, :, 0:2047].cpu().double(),
    want[0][:, :, 0:2047].double(),
    rtol=0.1,
    atol=0.1,
    equal_nan=True,
)
want = run(on_cpu(x[:, :, 536869888:536871936]))
torch.testing.assert_close(
    got[0][:, :, 536869888:536871936][:, :, 1:2047].cpu().double(),
    want[0][:, :, 1:2047].double(),
    rtol=0.1,
    atol=0.1,
    equal_nan=True,
)
want = run(on_cpu(x[:, :, 526591481:526593529]))
torch.testing.assert_close(
    got[0][:, :, 526591481:526593529][:, :, 1:2047].cpu().double(),
    want[0][:, :, 1:2047].double(),
    rtol=0.1,
    atol=0.1,
    equal_nan=True,
)
