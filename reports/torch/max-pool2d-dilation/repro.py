# torch/max_pool1d: an illegal memory access, in the forward pass
# Found by warpfuzz (PyTorch 2.11.0+cu130, NVIDIA H100 80GB HBM3).
# If it passes, run it under:
#   PYTORCH_NO_CUDA_MEMORY_CACHING=1 compute-sanitizer --error-exitcode 1 python

import torch
import torch.nn.functional as F


def on_cpu(tensor):
    """A contiguous copy, since the CPU's kernels have bugs of their own in other layouts."""
    dtype = torch.float64 if tensor.is_floating_point() else tensor.dtype
    return tensor.to("cpu", dtype).clone(memory_format=torch.contiguous_format)


def run(x, kernel_w=1, stride_w=1, padding_w=0, ceil_mode=0, dilation_w=2147483647):
    y = F.max_pool1d(x, [kernel_w], [stride_w], [padding_w], [dilation_w], bool(ceil_mode))
    return [y]


x = torch.full([1, 1, 16776960], 1.0, dtype=torch.float32, device="cuda").requires_grad_()

run(x)
# Equal values hide a stray read, so it runs again on others.
torch.manual_seed(0)
x.data.uniform_(1, 9)
got = run(x)
torch.cuda.synchronize()
want = run(on_cpu(x[:, :, 16768769:16776960]))
torch.testing.assert_close(
    got[0][:, :, 16768769:16776960][:, :, 2:8191].cpu().double(),
    want[0][:, :, 2:8191].double(),
    rtol=0.1,
    atol=0.1,
    equal_nan=True,
)
want = run(on_cpu(x[:, :, 0:8191]))
torch.testing.assert_close(
    got[0][:, :, 0:8191][:, :, 0:8189].cpu().double(),
    want[0][:, :, 0:8189].double(),
    rtol=0.1,
    atol=0.1,
    equal_nan=True,
)
want = run(on_cpu(x[:, :, 1776144:1784335]))
torch.testing.assert_close(
    got[0][:, :, 1776144:1784335][:, :, 2:8189].cpu().double(),
    want[0][:, :, 2:8189].double(),
    rtol=0.1,
    atol=0.1,
    equal_nan=True,
)
