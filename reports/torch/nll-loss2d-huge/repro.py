# torch/nll_loss2d: an illegal memory access, in the forward pass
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
def run(x, weight, target, grad_y, reference=False):
    y = F.nll_loss(x, target, weight, reduction='none')
    return [y, *torch.autograd.grad([y], [x], [grad_y])]
x = make([15919, 1, 2811, 48], [134928, 134928, 48, 1], 0, 2147918832, torch.float16, lambda i: 0 + ((mix(i * -7046029254386353131 + 2545158924339464271) >> 11 & 2**53 - 1).double() * (2 / 2**53)).long()).requires_grad_()
weight = make([1], [0], 0, 1, torch.float16, lambda i: -100 + ((mix(i * -7046029254386353131 + -6173606803653423105) >> 11 & 2**53 - 1).double() * (201 / 2**53)).long())
target = make([15919, 2811, 48], [0, 48, 1], 0, 134928, torch.int64, lambda i: 0 + ((mix(i * -7046029254386353131 + -4600177014636675606) >> 11 & 2**53 - 1).double() * (1 / 2**53)).long())
grad_y = make([15919, 2811, 48], [0, 48, 1], 0, 134928, torch.float16, lambda i: -3 + ((mix(i * -7046029254386353131 + -6049646053193919832) >> 11 & 2**53 - 1).double() * (7 / 2**53)).long())
got = run(x, weight, target, grad_y)
torch.cuda.synchronize()
want = run(*(t.clone(memory_format=torch.contiguous_format) for t in [x[15904:15919, 0:1, 2790:2811, 36:48, ...].cpu().double(), weight.cpu().double(), target[15904:15919, 2790:2811, 36:48, ...].cpu(), grad_y[15904:15919, 2790:2811, 36:48, ...].cpu().double()]), reference=True)
torch.testing.assert_close(got[0][15904:15919, 2790:2811, 36:48, ...][0:15, 0:21, 0:12, ...].cpu().double(), want[0][0:15, 0:21, 0:12, ...].double(), rtol=0.1, atol=0.1, equal_nan=True)
