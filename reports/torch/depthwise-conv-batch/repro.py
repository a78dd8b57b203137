# torch/depthwise_conv1d_native: a launch was rejected (CUDA error: invalid argument), in the
# backward pass
# Found by warpfuzz (PyTorch 2.11.0+cu130, NVIDIA H100 80GB HBM3).

import torch
import torch.nn.functional as F


def run(x, weight, bias, grad_y, groups=2, stride_w=1, dilation_w=1, padding_w=0):
    with torch.backends.cudnn.flags(enabled=False):
        y = F.conv1d(x, weight, bias, [stride_w], [padding_w], [dilation_w], groups)
        return [y, *torch.autograd.grad([y], [x, weight, bias], [grad_y])]


x = torch.full([129659374, 2, 1], 1.0, dtype=torch.float32, device="cuda").requires_grad_()
weight = torch.full([2, 1, 1], 1.0, dtype=torch.float32, device="cuda").requires_grad_()
bias = torch.full([2], 1.0, dtype=torch.float32, device="cuda").requires_grad_()
grad_y = torch.full([129659374, 2, 1], 1.0, dtype=torch.float32, device="cuda")

torch.backends.cudnn.allow_tf32 = False
run(x, weight, bias, grad_y)
torch.cuda.synchronize()
