# torch/reflection_pad2d: a launch was rejected (CUDA error: invalid argument), in the forward pass
# Found by warpfuzz (PyTorch 2.11.0+cu130, NVIDIA H100 80GB HBM3).

import torch
import torch.nn.functional as F


def run(x, before_h=0, before_w=0, after_h=33554432, after_w=0):
    y = F.pad(x, [before_w, after_w, before_h, after_h], 'reflect')
    return [y]


x = torch.full([1, 1, 1040187399, 2], 1.0, dtype=torch.float16, device="cuda").requires_grad_()

run(x)
torch.cuda.synchronize()
