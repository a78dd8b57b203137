# torch/multilabel_margin_loss: `grad_x`[6, 43] is 0.0, expected -0.97727273 within 3.1e-4
# Found by warpfuzz (PyTorch 2.11.0+cu130, NVIDIA H100 80GB HBM3).
# If it passes, run it under:
#   PYTORCH_NO_CUDA_MEMORY_CACHING=1 compute-sanitizer --error-exitcode 1 python

import torch
import torch.nn.functional as F


def on_cpu(tensor):
    """A contiguous copy, since the CPU's kernels have bugs of their own in other layouts."""
    dtype = torch.float64 if tensor.is_floating_point() else tensor.dtype
    return tensor.to("cpu", dtype).clone(memory_format=torch.contiguous_format)


def run(x, target, grad_y, classes=44):
    y = F.multilabel_margin_loss(
        x, F.pad(target[:, None], [0, classes - 1], value=-1), reduction='none'
    )
    return [y, *torch.autograd.grad([y], [x], [grad_y])]


x = torch.full([10, 44], 1.0, dtype=torch.float32, device="cuda").requires_grad_()
target = torch.full([10], 43, dtype=torch.int64, device="cuda")
grad_y = torch.full([10], 1.0, dtype=torch.float32, device="cuda")

# It does not fail every time.
for _ in range(5000):
    got = run(x, target, grad_y)
    torch.cuda.synchronize()
    want = run(on_cpu(x), on_cpu(target), on_cpu(grad_y))
    torch.testing.assert_close(
        got[1][6, 43].item(), want[1][6, 43].item(), rtol=0, atol=3.10e-4, equal_nan=True
    )
