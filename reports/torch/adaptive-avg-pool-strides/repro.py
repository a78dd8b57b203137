# torch/adaptive_avg_pool2d: `y`[1, 0, 0, 0] is 1.0, expected 2 within 4.9e-4
# Found by warpfuzz (PyTorch 2.11.0+cu130, NVIDIA H100 80GB HBM3). If it passes, run it under: PYTORCH_NO_CUDA_MEMORY_CACHING=1 compute-sanitizer --error-exitcode 1 python
import torch
import torch.nn.functional as F
def make(shape, strides, offset, span, dtype, value):
    flat = torch.empty(offset + span, dtype=dtype, device="cuda")
    for at in range(0, span, 2**26):
        flat[offset + at :][: 2**26] = value(torch.arange(at, min(at + 2**26, span), device="cuda"))
    return flat.as_strided(shape, strides, offset)
def run(x, grad_y, out_h=1, out_w=2, reference=False):
    y = F.adaptive_avg_pool2d(x, [out_h, out_w])
    return [y, *torch.autograd.grad([y], [x], [grad_y])]
x = make([2, 1, 1, 1], [1, 0, 1, 1], 0, 2, torch.float32, lambda i: torch.tensor([1.0, 2.0], dtype=torch.float32, device="cuda")[i % 2]).requires_grad_()
grad_y = torch.full([2, 1, 1, 2], 1.0, dtype=torch.float32, device="cuda")
torch.backends.cudnn.allow_tf32 = False
got = run(x, grad_y)
torch.cuda.synchronize()
want = run(*(t.clone(memory_format=torch.contiguous_format) for t in [x.cpu().double(), grad_y.cpu().double()]), reference=True)
torch.testing.assert_close(got[0][1, 0, 0, 0, ...].item(), want[0][1, 0, 0, 0, ...].item(), rtol=0, atol=4.94e-4, equal_nan=True)  # y
