# torch/multi_margin_loss: an illegal memory access, in the forward pass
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


def run(x, target, power=1):
    y = F.multi_margin_loss(x, target, power, 0.5, reduction='none')
    return [y]


x = apart(torch.full([65536, 32769], 1.0, dtype=torch.float32, device="cuda")).requires_grad_()
target = apart(torch.full([65536], 0, dtype=torch.int64, device="cuda"))

try:
    run(x, target)
    # Equal values hide a stray read, so it runs again on others.
    torch.manual_seed(0)
    x.data.uniform_(1, 9)
    got = run(x, target)
finally:
    torch.cuda.synchronize()
want = run(on_cpu(x[65535:65536]), on_cpu(target[65535:65536]))
torch.testing.assert_close(
    got[0][65535:65536].cpu().double(), want[0].double(), rtol=0.1, atol=0.1, equal_nan=True
)
want = run(on_cpu(x[0:1]), on_cpu(target[0:1]))
torch.testing.assert_close(
    got[0][0:1].cpu().double(), want[0].double(), rtol=0.1, atol=0.1, equal_nan=True
)
want = run(on_cpu(x[65534:65535]), on_cpu(target[65534:65535]))
torch.testing.assert_close(
    got[0][65534:65535].cpu().double(), want[0].double(), rtol=0.1, atol=0.1, equal_nan=True
)
want = run(on_cpu(x[55168:55169]), on_cpu(target[55168:55169]))
torch.testing.assert_close(
    got[0][55168:55169].cpu().double(), want[0].double(), rtol=0.1, atol=0.1, equal_nan=True
)
