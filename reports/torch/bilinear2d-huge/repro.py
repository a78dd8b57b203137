# torch/bilinear2d: a launch was rejected (CUDA error: invalid argument), in the backward pass
# Found by warpfuzz (PyTorch 2.11.0+cu130, NVIDIA H100 80GB HBM3).

import torch
import torch.nn.functional as F


def run(x, grad_y, out_h=1, out_w=262146, align_corners=0):
    y = F.interpolate(x, [out_h, out_w], mode='bilinear', align_corners=bool(align_corners))
    return [y, *torch.autograd.grad([y], [x], [grad_y])]


x = torch.full([1, 8192, 1, 1], 1.0, dtype=torch.float32, device="cuda").requires_grad_()
grad_y = torch.full([1, 8192, 1, 262146], 1.0, dtype=torch.float32, device="cuda")

run(x, grad_y)
torch.cuda.synchronize()
