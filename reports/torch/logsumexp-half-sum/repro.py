# torch/logsumexp: `y`[0, 0] is inf, expected 12.090111 within 7.7e-2
# Found by warpfuzz (PyTorch 2.11.0+cu130, NVIDIA H100 80GB HBM3).
# If it passes, run it under:
#   PYTORCH_NO_CUDA_MEMORY_CACHING=1 compute-sanitizer --error-exitcode 1 python

import torch


def on_cpu(tensor):
    """A contiguous copy, since the CPU's kernels have bugs of their own in other layouts."""
    dtype = torch.float64 if tensor.is_floating_point() else tensor.dtype
    return tensor.to("cpu", dtype).clone(memory_format=torch.contiguous_format)


def run(x):
    y = x.logsumexp(1)
    return [y]


x = torch.full([1, 65520, 1], 1.0, dtype=torch.float16, device="cuda").requires_grad_()

got = run(x)
torch.cuda.synchronize()
want = run(on_cpu(x))
torch.testing.assert_close(
    got[0][0, 0].item(), want[0][0, 0].item(), rtol=0, atol=7.74e-2, equal_nan=True
)
