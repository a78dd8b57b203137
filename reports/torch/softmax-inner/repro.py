# torch/log_softmax: a launch was rejected (CUDA error: invalid argument), in the forward pass
# Found by warpfuzz (PyTorch 2.11.0+cu130, NVIDIA H200).

import torch


def run(x):
    y = x.log_softmax(1)
    return [y]


x = torch.full([1, 1, 4294967296], 1.0, dtype=torch.float32, device="cuda").requires_grad_()

run(x)
torch.cuda.synchronize()
