# torch/nll_loss2d_sum: a device-side assertion failed, in the forward pass
# Found by warpfuzz (PyTorch 2.11.0+cu130, NVIDIA H100 80GB HBM3).

import torch
import torch.nn.functional as F


def run(x, target, weight):
    y = F.nll_loss(x, target, weight, reduction='sum')
    return [y]


x = torch.full([1, 2163600506, 1, 1], 1.0, dtype=torch.float32, device="cuda").requires_grad_()
target = torch.full([1, 1, 1], 0, dtype=torch.int64, device="cuda")
weight = torch.tensor([1.0], dtype=torch.float32, device="cuda").as_strided([2163600506], [0])

run(x, target, weight)
torch.cuda.synchronize()
