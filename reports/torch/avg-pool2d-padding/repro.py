# torch/avg_pool1d: `grad_x`[0, 0, 0] is 1.0, expected 1.5 within 3.7e-4
# Found by warpfuzz (PyTorch 2.11.0+cu130, NVIDIA H100 80GB HBM3). If it passes, run it under: PYTORCH_NO_CUDA_MEMORY_CACHING=1 compute-sanitizer --error-exitcode 1 python
import torch
import torch.nn.functional as F
def make(shape, strides, offset, span, dtype, value):
    flat = torch.empty(offset + span, dtype=dtype, device="cuda")
    for at in range(0, span, 2**26):
        flat[offset + at :][: 2**26] = value(torch.arange(at, min(at + 2**26, span), device="cuda"))
    return flat.as_strided(shape, strides, offset)
def run(x, grad_y, kernel_w=2, stride_w=1, padding_w=1, ceil_mode=0, count_include_pad=0, reference=False):
    y = F.avg_pool1d(x, [kernel_w], [stride_w], [padding_w], bool(ceil_mode), bool(count_include_pad))
    return [y, *torch.autograd.grad([y], [x], [grad_y])]
x = make([1, 1, 2], [2, 1, 1], 0, 2, torch.float32, lambda i: torch.tensor([1.0], dtype=torch.float32, device="cuda")[i % 1]).requires_grad_()
grad_y = torch.full([1, 1, 3], 1.0, dtype=torch.float32, device="cuda")
torch.backends.cudnn.allow_tf32 = False
got = run(x, grad_y)
torch.cuda.synchronize()
want = run(*(t.clone(memory_format=torch.contiguous_format) for t in [x.cpu().double(), grad_y.cpu().double()]), reference=True)
torch.testing.assert_close(got[1][0, 0, 0, ...].item(), want[1][0, 0, 0, ...].item(), rtol=0, atol=3.71e-4, equal_nan=True)  # grad_x
