# torch/windows: it raised RuntimeError: IntArrayRef contains an int that cannot be represented as a
# SymInt: -9223372036854775808, in the backward pass
# Found by warpfuzz (PyTorch 2.11.0+cu130, NVIDIA H200).

import torch


def run(x, grad_y, size=1, step=2147483648):
    y = x.unfold(1, size, step) * 2
    return [y, *torch.autograd.grad([y], [x], [grad_y])]


x = torch.tensor(
    [1.0], dtype=torch.float32, device="cuda"
).as_strided([1, 1, 4294967296], [1, 1, 0]).requires_grad_()
grad_y = torch.full([1, 1, 4294967296, 1], 1.0, dtype=torch.float32, device="cuda")

run(x, grad_y)
torch.cuda.synchronize()
