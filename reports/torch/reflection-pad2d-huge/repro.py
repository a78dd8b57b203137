# torch/reflection_pad2d: a launch was rejected (CUDA error: invalid argument), in the forward pass
# Found by warpfuzz (PyTorch 2.11.0+cu130, NVIDIA H100 80GB HBM3).
import torch
import torch.nn.functional as F
def make(shape, strides, offset, span, dtype, value):
    flat = torch.empty(offset + span, dtype=dtype, device="cuda")
    for at in range(0, span, 2**26):
        flat[offset + at :][: 2**26] = value(torch.arange(at, min(at + 2**26, span), device="cuda"))
    return flat.as_strided(shape, strides, offset)
def run(x, grad_y, before_h=0, before_w=0, after_h=33554432, after_w=0, reference=False):
    y = F.pad(x, [before_w, after_w, before_h, after_h], 'reflect')
    return [y, *torch.autograd.grad([y], [x], [grad_y])]
x = torch.full([1, 1, 1040187399, 2], 1.0, dtype=torch.float16, device="cuda").requires_grad_()
grad_y = make([1, 1, 1073741831, 2], [2, 2, 0, 1], 0, 2, torch.float16, lambda i: torch.tensor([1.0], dtype=torch.float16, device="cuda")[i % 1])
got = run(x, grad_y)
torch.cuda.synchronize()
