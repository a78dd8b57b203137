# torch/reflection_pad1d: a launch was rejected (CUDA error: invalid argument), in the backward pass
# Found by warpfuzz (PyTorch 2.11.0+cu130, NVIDIA H100 80GB HBM3).

import torch
import torch.nn.functional as F


def run(x, grad_y, before_w=0, after_w=0):
    y = F.pad(x, [before_w, after_w], 'reflect')
    return [y, *torch.autograd.grad([y], [x], [grad_y])]


x = torch.full([1, 65536, 1], 1.0, dtype=torch.float32, device="cuda").requires_grad_()
grad_y = torch.full([1, 65536, 1], 1.0, dtype=torch.float32, device="cuda")

run(x, grad_y)
torch.cuda.synchronize()
