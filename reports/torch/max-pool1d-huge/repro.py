# torch/max_unpool1d: a launch was rejected (CUDA error: invalid argument), in the backward pass
# Found by warpfuzz (PyTorch 2.11.0+cu130, NVIDIA H100 80GB HBM3).

import torch
import torch.nn.functional as F


def run(x, grad_y, size_w=2147483646, kernel_w=64):
    y = F.max_unpool1d(
        *F.max_pool1d(x, [kernel_w], return_indices=True), [kernel_w], output_size=[size_w]
    )
    return [y, *torch.autograd.grad([y], [x], [grad_y])]


x = torch.full([1, 1, 2147483646], 1.0, dtype=torch.bfloat16, device="cuda").requires_grad_()
grad_y = torch.full([1, 1, 2147483646], 1.0, dtype=torch.bfloat16, device="cuda")

run(x, grad_y)
torch.cuda.synchronize()
