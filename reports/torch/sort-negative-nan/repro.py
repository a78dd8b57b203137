# torch/sort_special: `y`[0, 0, 0] is NaN, expected 1.0 within 3.1e-5
# Found by warpfuzz (PyTorch 2.11.0+cu130, NVIDIA H100 80GB HBM3).
# If it passes, run it under:
#   PYTORCH_NO_CUDA_MEMORY_CACHING=1 compute-sanitizer --error-exitcode 1 python

import torch


def on_cpu(tensor):
    """A contiguous copy, since the CPU's kernels have bugs of their own in other layouts."""
    dtype = torch.float64 if tensor.is_floating_point() else tensor.dtype
    return tensor.to("cpu", dtype).clone(memory_format=torch.contiguous_format)


def run(x, descending=0):
    y, indices = x.sort(dim=1, descending=bool(descending), stable=True)
    return [y, indices]


x = torch.tensor(
    [-4194304, 1065353216], dtype=torch.int32, device="cuda"
).view(torch.float32).reshape([1, 2, 1])

got = run(x)
torch.cuda.synchronize()
want = run(on_cpu(x))
torch.testing.assert_close(
    got[0][0, 0, 0].item(), want[0][0, 0, 0].item(), rtol=0, atol=3.12e-5, equal_nan=True
)
