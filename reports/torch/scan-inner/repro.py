# torch/cumprod: a launch was rejected (CUDA error: invalid argument), in the forward pass
# Found by warpfuzz (PyTorch 2.11.0+cu130, NVIDIA H100 80GB HBM3).
import torch
def run(x, grad_y, reference=False):
    y = x.cumprod(1)
    return [y, *torch.autograd.grad([y], [x], [grad_y])]
x = torch.full([1, 1, 2147483648], 0.0, dtype=torch.float16, device="cuda").requires_grad_()
grad_y = torch.full([1, 1, 2147483648], 1.0, dtype=torch.float16, device="cuda")
got = run(x, grad_y)
torch.cuda.synchronize()
