# torch/max_pool3d: a launch was rejected (CUDA error: invalid argument), in the forward pass
# Found by warpfuzz (PyTorch 2.11.0+cu130, NVIDIA H100 80GB HBM3).

import torch
import torch.nn.functional as F


def run(
    x,
    kernel_d=1,
    kernel_h=1,
    kernel_w=1,
    stride_d=1,
    stride_h=1,
    stride_w=1,
    padding_d=0,
    padding_h=0,
    padding_w=0,
    ceil_mode=0,
    dilation_d=1,
    dilation_h=1,
    dilation_w=1,
):
    y = F.max_pool3d(
        x,
        [kernel_d, kernel_h, kernel_w],
        [stride_d, stride_h, stride_w],
        [padding_d, padding_h, padding_w],
        [dilation_d, dilation_h, dilation_w],
        bool(ceil_mode),
    )
    return [y]


x = torch.full([1, 1, 1, 524281, 1], 1.0, dtype=torch.float32, device="cuda").requires_grad_()

run(x)
torch.cuda.synchronize()
