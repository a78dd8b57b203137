# torch/scatter_add: out-of-bounds write of `y`, just past its end, in the forward pass
# Found by warpfuzz (PyTorch 2.11.0+cu130, NVIDIA H100 80GB HBM3).
# If it passes, run it under:
#   PYTORCH_NO_CUDA_MEMORY_CACHING=1 compute-sanitizer --error-exitcode 1 python

import torch


def on_cpu(tensor):
    """A contiguous copy, since the CPU's kernels have bugs of their own in other layouts."""
    dtype = torch.float64 if tensor.is_floating_point() else tensor.dtype
    return tensor.to("cpu", dtype).clone(memory_format=torch.contiguous_format)


def run(source, index, base):
    y = base.scatter_add(1, index, source)
    return [y]


source = torch.full([1, 1, 3], 1.0, dtype=torch.float16, device="cuda").requires_grad_()
index = torch.full([1, 1, 3], 0, dtype=torch.int64, device="cuda")
base = torch.full([1, 1, 3], 1.0, dtype=torch.float16, device="cuda").requires_grad_()

got = run(source, index, base)
torch.cuda.synchronize()
want = run(on_cpu(source), on_cpu(index), on_cpu(base))
torch.testing.assert_close(
    got[0].cpu().double(), want[0].double(), rtol=0.1, atol=0.1, equal_nan=True
)
