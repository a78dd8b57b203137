# torch/weight_norm: out-of-bounds write of an internal buffer of 4 bytes, just past its end, in the
# forward pass
# Found by warpfuzz (PyTorch 2.11.0+cu130, NVIDIA H100 80GB HBM3).
# If it passes, run it under:
#   PYTORCH_NO_CUDA_MEMORY_CACHING=1 compute-sanitizer --error-exitcode 1 python

import torch


def on_cpu(tensor):
    """A contiguous copy, since the CPU's kernels have bugs of their own in other layouts."""
    dtype = torch.float64 if tensor.is_floating_point() else tensor.dtype
    return tensor.to("cpu", dtype).clone(memory_format=torch.contiguous_format)


def run(v, g, last=1):
    y = torch._weight_norm(v.contiguous(), g.contiguous(), last)
    return [y]


v = torch.full([1, 1], 1.0, dtype=torch.float32, device="cuda").requires_grad_()
g = torch.full([1, 1], 1.0, dtype=torch.float32, device="cuda").requires_grad_()

got = run(v, g)
torch.cuda.synchronize()
want = run(on_cpu(v), on_cpu(g))
torch.testing.assert_close(
    got[0].cpu().double(), want[0].double(), rtol=0.1, atol=0.1, equal_nan=True
)
