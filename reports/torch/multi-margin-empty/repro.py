# torch/multi_margin_loss_weighted: `y`[] was never written
# Found by warpfuzz (PyTorch 2.11.0+cu130, NVIDIA H100 80GB HBM3).

import torch
import torch.nn.functional as F


def on_cpu(tensor):
    """A contiguous copy, since the CPU's kernels have bugs of their own in other layouts."""
    dtype = torch.float64 if tensor.is_floating_point() else tensor.dtype
    return tensor.to("cpu", dtype).clone(memory_format=torch.contiguous_format)


def run(x, target, weight, power=1):
    y = F.multi_margin_loss(x, target, power, 0.5, weight, reduction='sum')
    return [y]


x = torch.full([0, 1], 0.0, dtype=torch.float32, device="cuda").requires_grad_()
target = torch.full([0], 0, dtype=torch.int64, device="cuda")
weight = torch.full([1], 1.0, dtype=torch.float32, device="cuda")

# The caching allocator then hands out memory that holds NaN.
torch.full([1028], 255, dtype=torch.uint8, device="cuda")
got = run(x, target, weight)
torch.cuda.synchronize()
want = run(on_cpu(x), on_cpu(target), on_cpu(weight))
torch.testing.assert_close(got[0].item(), want[0].item(), rtol=0, atol=3.01e12, equal_nan=True)
