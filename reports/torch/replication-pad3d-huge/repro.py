# torch/replication_pad3d: an illegal memory access, in the forward pass
# Found by warpfuzz (PyTorch 2.11.0+cu130, NVIDIA H100 80GB HBM3). If it passes, run it under: PYTORCH_NO_CUDA_MEMORY_CACHING=1 compute-sanitizer --error-exitcode 1 python
import torch
import torch.nn.functional as F
def mix(z):
    for shift, factor in [(30, -4658895280553007687), (27, -7723592293110705685), (31, 1)]:
        z = (z ^ (z >> shift & (1 << 64 - shift) - 1)) * factor
    return z
def make(shape, strides, offset, span, dtype, value):
    flat = torch.empty(offset + span, dtype=dtype, device="cuda")
    for at in range(0, span, 2**26):
        flat[offset + at :][: 2**26] = value(torch.arange(at, min(at + 2**26, span), device="cuda"))
    return flat.as_strided(shape, strides, offset)
def run(x, grad_y, before_d=0, before_h=0, before_w=0, after_d=0, after_h=0, after_w=0, reference=False):
    y = F.pad(x, [before_w, after_w, before_h, after_h, before_d, after_d], 'replicate')
    return [y, *torch.autograd.grad([y], [x], [grad_y])]
x = make([1, 1, 2147714724, 1, 1], [2147714724, 0, 1, 1, 1], 3, 2147714724, torch.float16, lambda i: 1 + ((mix(i * -7046029254386353131 + -6980350630926499751) >> 11 & 2**53 - 1).double() * (9 / 2**53)).long()).requires_grad_()
grad_y = make([1, 1, 2147714724, 1, 1], [1, 1, 0, 1, 1], 0, 1, torch.float16, lambda i: -9 + ((mix(i * -7046029254386353131 + 2945779454523467090) >> 11 & 2**53 - 1).double() * (9 / 2**53)).long())
got = run(x, grad_y)
torch.cuda.synchronize()
want = run(*(t.clone(memory_format=torch.contiguous_format) for t in [x[0:1, 0:1, 2147706532:2147714724, 0:1, 0:1, ...].cpu().double(), grad_y[0:1, 0:1, 2147706532:2147714724, 0:1, 0:1, ...].cpu().double()]), reference=True)
torch.testing.assert_close(got[0][0:1, 0:1, 2147706532:2147714724, 0:1, 0:1, ...][0:1, 0:1, 1:8192, 0:1, 0:1, ...].cpu().double(), want[0][0:1, 0:1, 1:8192, 0:1, 0:1, ...].double(), rtol=0.1, atol=0.1, equal_nan=True)
want = run(*(t.clone(memory_format=torch.contiguous_format) for t in [x[0:1, 0:1, 0:8192, 0:1, 0:1, ...].cpu().double(), grad_y[0:1, 0:1, 0:8192, 0:1, 0:1, ...].cpu().double()]), reference=True)
torch.testing.assert_close(got[0][0:1, 0:1, 0:8192, 0:1, 0:1, ...][0:1, 0:1, 0:8191, 0:1, 0:1, ...].cpu().double(), want[0][0:1, 0:1, 0:8191, 0:1, 0:1, ...].double(), rtol=0.1, atol=0.1, equal_nan=True)
