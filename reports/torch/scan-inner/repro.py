# torch/cumprod: a launch was rejected (CUDA error: invalid argument), in the forward pass
# Found by warpfuzz (PyTorch 2.11.0+cu130, NVIDIA H100 80GB HBM3).

import torch


def run(x):
    y = x.cumprod(1)
    return [y]


x = torch.full([1, 1, 2147483648], 0.0, dtype=torch.float16, device="cuda").requires_grad_()

run(x)
torch.cuda.synchronize()
