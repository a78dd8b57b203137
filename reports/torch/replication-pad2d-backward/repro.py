# torch/replication_pad2d: it raised RuntimeError: output gradient tensor must fit into 32-bit index
# math, in the backward pass
# Found by warpfuzz (PyTorch 2.11.0+cu130, NVIDIA H100 80GB HBM3).

import torch
import torch.nn.functional as F


def run(x, grad_y, before_h=0, before_w=2, after_h=3, after_w=0):
    y = F.pad(x, [before_w, after_w, before_h, after_h], 'replicate')
    return [y, *torch.autograd.grad([y], [x], [grad_y])]


x = torch.full([34711481, 4, 5, 1], 1.0, dtype=torch.float16, device="cuda").requires_grad_()
grad_y = torch.full([34711481, 4, 8, 3], 1.0, dtype=torch.float16, device="cuda")

run(x, grad_y)
torch.cuda.synchronize()
