# torch/depthwise_conv1d_native: it raised RuntimeError: Expected canUse32BitIndexMath(input) &&
# canUse32BitIndexMath(output) to be true, but got false.  (Could this error message be improved? 
# If so, please report an enhancement request to PyTorch.), in the forward pass
# Found by warpfuzz (PyTorch 2.11.0+cu130, NVIDIA H100 80GB HBM3).

import torch
import torch.nn.functional as F


def run(x, weight, bias, groups=22396927, stride_w=1, dilation_w=1, padding_w=0):
    with torch.backends.cudnn.flags(enabled=False):
        y = F.conv1d(x, weight, bias, [stride_w], [padding_w], [dilation_w], groups)
        return [y]


x = torch.full([1, 22396927, 24], 1.0, dtype=torch.float16, device="cuda").requires_grad_()
weight = torch.full([89587708, 1, 1], 1.0, dtype=torch.float16, device="cuda").requires_grad_()
bias = torch.full([89587708], 1.0, dtype=torch.float16, device="cuda").requires_grad_()

run(x, weight, bias)
torch.cuda.synchronize()
