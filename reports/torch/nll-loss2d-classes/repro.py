# torch/nll_loss2d_sum: a device-side assertion failed, in the forward pass
# Found by warpfuzz (PyTorch 2.11.0+cu130, NVIDIA H100 80GB HBM3).
import torch
import torch.nn.functional as F
def make(shape, strides, offset, span, dtype, value):
    flat = torch.empty(offset + span, dtype=dtype, device="cuda")
    for at in range(0, span, 2**26):
        flat[offset + at :][: 2**26] = value(torch.arange(at, min(at + 2**26, span), device="cuda"))
    return flat.as_strided(shape, strides, offset)
def run(x, weight, target, grad_y, reference=False):
    y = F.nll_loss(x, target, weight, reduction='sum')
    return [y, *torch.autograd.grad([y], [x], [grad_y])]
x = torch.full([1, 2163600506, 1, 1], 1.0, dtype=torch.float32, device="cuda").requires_grad_()
weight = make([2163600506], [0], 0, 1, torch.float32, lambda i: torch.tensor([1.0], dtype=torch.float32, device="cuda")[i % 1])
target = torch.full([1, 1, 1], 0, dtype=torch.int64, device="cuda")
grad_y = torch.tensor([1.0], dtype=torch.float32, device="cuda").reshape([])
got = run(x, weight, target, grad_y)
torch.cuda.synchronize()
