# torch/nearest1d: `grad_x`[0, 0, 20] is 1.0, expected 0 within 2.5e-4
# Found by warpfuzz (PyTorch 2.11.0+cu130, NVIDIA H100 80GB HBM3).
# If it passes, run it under:
#   PYTORCH_NO_CUDA_MEMORY_CACHING=1 compute-sanitizer --error-exitcode 1 python

import torch
import torch.nn.functional as F


def on_cpu(tensor):
    """A contiguous copy, since the CPU's kernels have bugs of their own in other layouts."""
    dtype = torch.float64 if tensor.is_floating_point() else tensor.dtype
    return tensor.to("cpu", dtype).clone(memory_format=torch.contiguous_format)


def run(x, grad_y, out_w=5):
    y = F.interpolate(x, [out_w], mode='nearest')
    return [y, *torch.autograd.grad([y], [x], [grad_y])]


x = torch.full([1, 1, 35], 1.0, dtype=torch.float32, device="cuda").requires_grad_()
grad_y = torch.full([1, 1, 5], 1.0, dtype=torch.float32, device="cuda")

got = run(x, grad_y)
torch.cuda.synchronize()
want = run(on_cpu(x), on_cpu(grad_y))
torch.testing.assert_close(
    got[1][0, 0, 20].item(), want[1][0, 0, 20].item(), rtol=0, atol=2.48e-4, equal_nan=True
)
