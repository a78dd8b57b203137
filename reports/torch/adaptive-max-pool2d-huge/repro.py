# torch/adaptive_max_pool2d: an illegal memory access, in the backward pass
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
def run(x, grad_y, out_h=3, out_w=7, reference=False):
    y = F.adaptive_max_pool2d(x, [out_h, out_w])
    return [y, *torch.autograd.grad([y], [x], [grad_y])]
x = make([5, 5478274, 7, 12], [460175016, 84, 12, 1], 0, 2300875080, torch.bfloat16, lambda i: (1000 + (mix(i * -7046029254386353131 + 364300166694085698) >> 40).float() / 2**23) * 2.0**0).requires_grad_()
grad_y = make([5, 5478274, 3, 7], [115043754, 21, 7, 1], 0, 575218770, torch.bfloat16, lambda i: (0 + (mix(i * -7046029254386353131 + -4730557191061429298) >> 40).float() / 2**23) * 2.0**0)
for _ in range(10):  # It does not fail every time.
    got = run(x, grad_y)
    torch.cuda.synchronize()
    want = run(*(t.clone(memory_format=torch.contiguous_format) for t in [x[0:5, 5478254:5478274, 0:7, 0:12, ...].cpu().double(), grad_y[0:5, 5478254:5478274, 0:3, 0:7, ...].cpu().double()]), reference=True)
    torch.testing.assert_close(got[1][0:5, 5478254:5478274, 0:7, 0:12, ...][0:5, 0:20, 0:7, 0:12, ...].cpu().double(), want[1][0:5, 0:20, 0:7, 0:12, ...].double(), rtol=0.1, atol=0.1, equal_nan=True)
    want = run(*(t.clone(memory_format=torch.contiguous_format) for t in [x[0:5, 0:20, 0:7, 0:12, ...].cpu().double(), grad_y[0:5, 0:20, 0:3, 0:7, ...].cpu().double()]), reference=True)
    torch.testing.assert_close(got[1][0:5, 0:20, 0:7, 0:12, ...][0:5, 0:20, 0:7, 0:12, ...].cpu().double(), want[1][0:5, 0:20, 0:7, 0:12, ...].double(), rtol=0.1, atol=0.1, equal_nan=True)
