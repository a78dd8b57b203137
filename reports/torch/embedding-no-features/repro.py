# torch/embedding: an illegal memory access, in the backward pass
# Found by warpfuzz (PyTorch 2.11.0+cu130, NVIDIA H100 80GB HBM3).
# If it passes, run it under:
#   PYTORCH_NO_CUDA_MEMORY_CACHING=1 compute-sanitizer --error-exitcode 1 python

import torch
import torch.nn.functional as F


def on_cpu(tensor):
    """A contiguous copy, since the CPU's kernels have bugs of their own in other layouts."""
    dtype = torch.float64 if tensor.is_floating_point() else tensor.dtype
    return tensor.to("cpu", dtype).clone(memory_format=torch.contiguous_format)


def run(table, index, grad_y, padding_index=0, by_frequency=1):
    y = F.embedding(
        index,
        table,
        None if padding_index < 0 else padding_index,
        scale_grad_by_freq=bool(by_frequency),
    )
    return [y, *torch.autograd.grad([y], [table], [grad_y])]


table = torch.full([2, 0], 0.0, dtype=torch.float32, device="cuda").requires_grad_()
index = torch.full([2], 0, dtype=torch.int64, device="cuda")
grad_y = torch.full([2, 0], 0.0, dtype=torch.float32, device="cuda")

got = run(table, index, grad_y)
torch.cuda.synchronize()
want = run(on_cpu(table), on_cpu(index), on_cpu(grad_y))
torch.testing.assert_close(
    got[1].cpu().double(), want[1].double(), rtol=0.1, atol=0.1, equal_nan=True
)
