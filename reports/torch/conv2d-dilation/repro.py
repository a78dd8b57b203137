# torch/conv2d: the Python process died (SIGFPE), in the backward pass
# Found by warpfuzz (PyTorch 2.11.0+cu130, NVIDIA H200).

import torch
import torch.nn.functional as F


def run(
    x,
    weight,
    bias,
    grad_y,
    groups=1,
    stride_h=4,
    stride_w=3,
    dilation_h=1073741825,
    dilation_w=4,
    padding_h=1,
    padding_w=1,
):
    y = F.conv2d(
        x,
        weight,
        bias,
        [stride_h, stride_w],
        [padding_h, padding_w],
        [dilation_h, dilation_w],
        groups,
    )
    return [y, *torch.autograd.grad([y], [x, weight, bias], [grad_y])]


x = torch.full([1, 1, 1, 1], 1.0, dtype=torch.float16, device="cuda").requires_grad_()
weight = torch.full([1, 1, 1, 1], 1.0, dtype=torch.float16, device="cuda").requires_grad_()
bias = torch.full([1], 1.0, dtype=torch.float16, device="cuda").requires_grad_()
grad_y = torch.tensor([-0.8212890625], dtype=torch.float16, device="cuda").reshape([1, 1, 1, 1])

run(x, weight, bias, grad_y)
torch.cuda.synchronize()
