# torch/adaptive_avg_pool2d: `y`[1, 0, 0, 0] is 1.0, expected 2 within 4.9e-4
# Found by warpfuzz (PyTorch 2.11.0+cu130, NVIDIA H100 80GB HBM3).
# If it passes, run it under:
#   PYTORCH_NO_CUDA_MEMORY_CACHING=1 compute-sanitizer --error-exitcode 1 python

import torch
import torch.nn.functional as F


def on_cpu(tensor):
    """A contiguous copy, since the CPU's kernels have bugs of their own in other layouts."""
    dtype = torch.float64 if tensor.is_floating_point() else tensor.dtype
    return tensor.to("cpu", dtype).clone(memory_format=torch.contiguous_format)


def run(x, out_h=1, out_w=2):
    y = F.adaptive_avg_pool2d(x, [out_h, out_w])
    return [y]


x = torch.tensor(
    [1.0, 2.0], dtype=torch.float32, device="cuda"
).as_strided([2, 1, 1, 1], [1, 0, 1, 1]).requires_grad_()

got = run(x)
torch.cuda.synchronize()
want = run(on_cpu(x))
torch.testing.assert_close(
    got[0][1, 0, 0, 0].item(), want[0][1, 0, 0, 0].item(), rtol=0, atol=4.94e-4, equal_nan=True
)
