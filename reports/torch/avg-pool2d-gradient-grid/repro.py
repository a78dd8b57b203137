# torch/avg_pool1d: a launch was rejected (CUDA error: invalid argument), in the backward pass
# Found by warpfuzz (PyTorch 2.11.0+cu130, NVIDIA H200).

import torch
import torch.nn.functional as F


def run(x, grad_y, kernel_w=3, stride_w=1, padding_w=0, ceil_mode=0, count_include_pad=0):
    y = F.avg_pool1d(
        x, [kernel_w], [stride_w], [padding_w], bool(ceil_mode), bool(count_include_pad)
    )
    return [y, *torch.autograd.grad([y], [x], [grad_y])]


x = torch.full([1, 1073741569, 4], 1.0, dtype=torch.float32, device="cuda").requires_grad_()
grad_y = torch.full([1, 1073741569, 2], 1.0, dtype=torch.float32, device="cuda")

run(x, grad_y)
torch.cuda.synchronize()
