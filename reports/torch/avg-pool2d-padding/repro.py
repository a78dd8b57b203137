# torch/avg_pool1d: `grad_x`[0, 0, 0] is 1.0, expected 1.5 within 3.7e-4
# Found by warpfuzz (PyTorch 2.11.0+cu130, NVIDIA H100 80GB HBM3).
# If it passes, run it under:
#   PYTORCH_NO_CUDA_MEMORY_CACHING=1 compute-sanitizer --error-exitcode 1 python

import torch
import torch.nn.functional as F


def on_cpu(tensor):
    """A contiguous copy, since the CPU's kernels have bugs of their own in other layouts."""
    dtype = torch.float64 if tensor.is_floating_point() else tensor.dtype
    return tensor.to("cpu", dtype).clone(memory_format=torch.contiguous_format)


def run(x, grad_y, kernel_w=2, stride_w=1, padding_w=1, ceil_mode=0, count_include_pad=0):
    y = F.avg_pool1d(
        x, [kernel_w], [stride_w], [padding_w], bool(ceil_mode), bool(count_include_pad)
    )
    return [y, *torch.autograd.grad([y], [x], [grad_y])]


x = torch.tensor(
    [1.0, 1.0], dtype=torch.float32, device="cuda"
).as_strided([1, 1, 2], [2, 1, 1]).requires_grad_()
grad_y = torch.full([1, 1, 3], 1.0, dtype=torch.float32, device="cuda")

got = run(x, grad_y)
torch.cuda.synchronize()
want = run(on_cpu(x), on_cpu(grad_y))
torch.testing.assert_close(
    got[1][0, 0, 0].item(), want[1][0, 0, 0].item(), rtol=0, atol=3.71e-4, equal_nan=True
)
