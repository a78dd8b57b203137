# torch/weight_norm: an illegal memory access, in the forward pass
# Found by warpfuzz (PyTorch 2.11.0+cu130, NVIDIA H100 80GB HBM3).
# If it passes, run it under:
#   PYTORCH_NO_CUDA_MEMORY_CACHING=1 compute-sanitizer --error-exitcode 1 python

import os

os.environ["PYTORCH_CUDA_ALLOC_CONF"] = "expandable_segments:True"

import torch


# Takes the first range of addresses, which may lie beside the driver's own memory.
spacer = torch.empty(1, device="cuda")


def apart(tensor):
    """Each stream's tensors lie far from the rest, so that a stray access faults."""
    torch.cuda.synchronize()
    torch.cuda.set_stream(torch.cuda.Stream())
    return tensor


def run(v, g, last=0):
    y = torch._weight_norm(v.contiguous(), g.contiguous(), last)
    return [y]


v = apart(torch.full([255406275, 9], 1.0, dtype=torch.float16, device="cuda")).requires_grad_()
g = apart(torch.full([255406275, 1], 1.0, dtype=torch.float16, device="cuda")).requires_grad_()

try:
    run(v, g)
    # Equal values hide a stray read, so it runs again on others.
    torch.manual_seed(0)
    v.data.uniform_(1, 9)
    g.data.uniform_(1, 9)
    run(v, g)
finally:
    torch.cuda.synchronize()
