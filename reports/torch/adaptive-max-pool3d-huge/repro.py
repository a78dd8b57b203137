# torch/adaptive_max_pool3d: an illegal memory access, in the backward pass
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
def run(x, grad_y, out_d=1, out_h=1, out_w=1, reference=False):
    y = F.adaptive_max_pool3d(x, [out_d, out_h, out_w])
    return [y, *torch.autograd.grad([y], [x], [grad_y])]
x = make([262144, 5, 1, 2048, 1], [10240, 2048, 2048, 1, 1], 0, 2684354560, torch.float16, lambda i: (-2 + (mix(i * -7046029254386353131 + 6419470675678409880) >> 40).float() / 2**23) * 2.0**0).requires_grad_()
grad_y = make([262144, 5, 1, 1, 1], [5, 1, 5, 5, 5], 0, 1310720, torch.float16, lambda i: (0 + (mix(i * -7046029254386353131 + 4490897068080780392) >> 40).float() / 2**23) * 2.0**-4)
got = run(x, grad_y)
torch.cuda.synchronize()
want = run(*(t.clone(memory_format=torch.contiguous_format) for t in [x[262143:262144, 4:5, 0:1, 0:2048, 0:1, ...].cpu().double(), grad_y[262143:262144, 4:5, 0:1, 0:1, 0:1, ...].cpu().double()]), reference=True)
torch.testing.assert_close(got[1][262143:262144, 4:5, 0:1, 0:2048, 0:1, ...][0:1, 0:1, 0:1, 0:2048, 0:1, ...].cpu().double(), want[1][0:1, 0:1, 0:1, 0:2048, 0:1, ...].double(), rtol=0.1, atol=0.1, equal_nan=True)
want = run(*(t.clone(memory_format=torch.contiguous_format) for t in [x[0:1, 0:1, 0:1, 0:2048, 0:1, ...].cpu().double(), grad_y[0:1, 0:1, 0:1, 0:1, 0:1, ...].cpu().double()]), reference=True)
torch.testing.assert_close(got[1][0:1, 0:1, 0:1, 0:2048, 0:1, ...][0:1, 0:1, 0:1, 0:2048, 0:1, ...].cpu().double(), want[1][0:1, 0:1, 0:1, 0:2048, 0:1, ...].double(), rtol=0.1, atol=0.1, equal_nan=True)
