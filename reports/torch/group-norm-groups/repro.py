# torch/group_norm1d: a launch was rejected (CUDA error: invalid argument), in the backward pass
# Found by warpfuzz (PyTorch 2.11.0+cu130, NVIDIA H100 80GB HBM3).

import torch


def run(x, weight, bias, grad_y, groups=65536):
    y = torch.group_norm(x, groups, weight, bias, 0.5)
    return [y, *torch.autograd.grad([y], [x, weight, bias], [grad_y])]


x = torch.full([1, 65536, 1], 1.0, dtype=torch.float32, device="cuda").requires_grad_()
weight = torch.full([65536], 1.0, dtype=torch.float32, device="cuda").requires_grad_()
bias = torch.full([65536], 1.0, dtype=torch.float32, device="cuda").requires_grad_()
grad_y = torch.full([1, 65536, 1], 1.0, dtype=torch.float32, device="cuda")

run(x, weight, bias, grad_y)
torch.cuda.synchronize()
