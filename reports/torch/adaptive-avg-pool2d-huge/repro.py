# torch/adaptive_avg_pool1d: an illegal memory access, in the forward pass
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


def run(x, out_w=524643):
    y = F.adaptive_avg_pool1d(x, [out_w])
    return [y]


x = apart(torch.full([1, 8192, 1], 1.0, dtype=torch.float16, device="cuda")).requires_grad_()

try:
    run(x)
finally:
    torch.cuda.synchronize()
