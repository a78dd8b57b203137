# torch/mv: a launch was rejected (CUDA error: CUBLAS_STATUS_EXECUTION_FAILED), in the forward pass
# Found by warpfuzz (PyTorch 2.11.0+cu130, NVIDIA H200).

import torch


def run(x, v):
    y = x.mv(v)
    return [y]


x = torch.full([2147483641, 2], 1.0, dtype=torch.float32, device="cuda").requires_grad_()
v = torch.full([2], 1.0, dtype=torch.float32, device="cuda").requires_grad_()

run(x, v)
torch.cuda.synchronize()
