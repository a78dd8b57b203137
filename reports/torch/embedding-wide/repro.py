# torch/embedding: an illegal memory access, in the backward pass
# Found by warpfuzz (PyTorch 2.11.0+cu130, NVIDIA H100 80GB HBM3).
# If it passes, run it under:
#   PYTORCH_NO_CUDA_MEMORY_CACHING=1 compute-sanitizer --error-exitcode 1 python

import os

os.environ["PYTORCH_CUDA_ALLOC_CONF"] = "expandable_segments:True"

import torch
import torch.nn.functional as F


# Takes the first range of addresses, which may lie beside the driver's own memory.
spacer = torch.empty(1, device="cuda")


def apart(tensor):
    """Each stream's tensors lie far from the rest, so that a stray access faults."""
    torch.cuda.synchronize()
    torch.cuda.set_stream(torch.cuda.Stream())
    return tensor


def on_cpu(tensor):
    """A contiguous copy, since the CPU's kernels have bugs of their own in other layouts."""
    dtype = torch.float64 if tensor.is_floating_point() else tensor.dtype
    return tensor.to("cpu", dtype).clone(memory_format=torch.contiguous_format)


def run(table, index, grad_y, padding_index=1, by_frequency=0):
    y = F.embedding(
        index,
        table,
        None if padding_index < 0 else padding_index,
        scale_grad_by_freq=bool(by_frequency),
    )
    return [y, *torch.autograd.grad([y], [table], [grad_y])]


table = apart(
    torch.tensor([1.0, 1.0], dtype=torch.float16, device="cuda").as_strided([2, 2147483649], [1, 0])
).requires_grad_()
index = apart(torch.tensor([0], dtype=torch.int64, device="cuda").reshape([1]))
grad_y = apart(torch.full([1, 2147483649], 1.0, dtype=torch.float16, device="cuda"))

try:
    run(table, index, grad_y)
    # Equal values hide a stray read, so it runs again on others.
    torch.manual_seed(0)
    grad_y.data.uniform_(1, 9)
    got = run(table, index, grad_y)
finally:
    torch.cuda.synchronize()
want = run(
    on_cpu(table[:, 2147479553:2147483649]), on_cpu(index), on_cpu(grad_y[:, 2147479553:2147483649])
)
torch.testing.assert_close(
    got[1][:, 2147479553:2147483649].cpu().double(),
    want[1].double(),
    rtol=0.1,
    atol=0.1,
    equal_nan=True,
)
want = run(on_cpu(table[:, 0:4096]), on_cpu(index), on_cpu(grad_y[:, 0:4096]))
torch.testing.assert_close(
    got[1][:, 0:4096].cpu().double(), want[1].double(), rtol=0.1, atol=0.1, equal_nan=True
)
want = run(
    on_cpu(table[:, 953244140:953248236]), on_cpu(index), on_cpu(grad_y[:, 953244140:953248236])
)
torch.testing.assert_close(
    got[1][:, 953244140:953248236].cpu().double(),
    want[1].double(),
    rtol=0.1,
    atol=0.1,
    equal_nan=True,
)
