# torch/repeat_interleave: a launch was rejected (CUDA error: invalid argument), in the backward
# pass
# Found by warpfuzz (PyTorch 2.11.0+cu130, NVIDIA H100 80GB HBM3).

import torch


def run(x, grad_y, length=1, repeats=0, device="cuda"):
    y = x.repeat_interleave(
        torch.full([length], repeats, device=device), 1, output_size=length * repeats
    )
    return [y, *torch.autograd.grad([y], [x], [grad_y])]


x = torch.full([1, 1, 2147483647], 1.0, dtype=torch.float32, device="cuda").requires_grad_()
grad_y = torch.full([1, 0, 2147483647], 0.0, dtype=torch.float32, device="cuda")

run(x, grad_y)
torch.cuda.synchronize()
