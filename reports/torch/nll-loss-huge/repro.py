# torch/nll_loss: an illegal memory access, in the forward pass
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


def run(x, target, weight):
    y = F.nll_loss(x, target, weight, reduction='none')
    return [y]


x = apart(
    torch.tensor(
        [0.0065765380859375], dtype=torch.float16, device="cuda"
    ).as_strided([4304153628, 1], [0, 1])
).requires_grad_()
target = apart(torch.tensor([0], dtype=torch.int64, device="cuda").as_strided([4304153628], [0]))
weight = apart(torch.tensor([3.4140625], dtype=torch.float16, device="cuda").as_strided([1], [0]))

try:
    got = run(x, target, weight)
finally:
    torch.cuda.synchronize()
want = run(on_cpu(x[4304149524:4304153628]), on_cpu(target[4304149524:4304153628]), on_cpu(weight))
torch.testing.assert_close(
    got[0][4304149524:4304153628].cpu().double(),
    want[0].double(),
    rtol=0.1,
    atol=0.1,
    equal_nan=True,
)
want = run(on_cpu(x[0:4104]), on_cpu(target[0:4104]), on_cpu(weight))
torch.testing.assert_close(
    got[0][0:4104].cpu().double(), want[0].double(), rtol=0.1, atol=0.1, equal_nan=True
)
want = run(on_cpu(x[2147481596:2147485700]), on_cpu(target[2147481596:2147485700]), on_cpu(weight))
torch.testing.assert_close(
    got[0][2147481596:2147485700].cpu().double(),
    want[0].double(),
    rtol=0.1,
    atol=0.1,
    equal_nan=True,
)
want = run(on_cpu(x[4294965244:4294969348]), on_cpu(target[4294965244:4294969348]), on_cpu(weight))
torch.testing.assert_close(
    got[0][4294965244:4294969348].cpu().double(),
    want[0].double(),
    rtol=0.1,
    atol=0.1,
    equal_nan=True,
)
want = run(on_cpu(x[1432803815:1432807919]), on_cpu(target[1432803815:1432807919]), on_cpu(weight))
torch.testing.assert_close(
    got[0][1432803815:1432807919].cpu().double(),
    want[0].double(),
    rtol=0.1,
    atol=0.1,
    equal_nan=True,
)
