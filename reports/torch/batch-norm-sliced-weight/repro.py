# torch/batch_norm1d_native: an illegal memory access, in the forward pass
# Found by warpfuzz (PyTorch 2.11.0+cu130, NVIDIA H100 80GB HBM3). If it passes, run it under: PYTORCH_NO_CUDA_MEMORY_CACHING=1 compute-sanitizer --error-exitcode 1 python
__import__("os").environ["PYTORCH_CUDA_ALLOC_CONF"] = "expandable_segments:True"
import torch
import torch.nn.functional as F
def apart(t, spacer=torch.empty(1, device="cuda")): return torch.cuda.synchronize() or torch.cuda.set_stream(torch.cuda.Stream()) or t  # Each stream's tensors lie far from the rest, so a stray access faults.
def make(shape, strides, offset, span, dtype, value):
    flat = torch.empty(offset + span, dtype=dtype, device="cuda")
    for at in range(0, span, 2**26):
        flat[offset + at :][: 2**26] = value(torch.arange(at, min(at + 2**26, span), device="cuda"))
    return flat.as_strided(shape, strides, offset)
def run(x, weight, bias, grad_y, reference=False):
    with torch.enable_grad() if reference else torch.backends.cudnn.flags(enabled=False):
        y = F.batch_norm(x, None, None, weight, bias, True, eps=0.5)
        return [y, *torch.autograd.grad([y], [x, weight, bias], [grad_y])]
x = apart(torch.full([1, 2, 2], 1.0, dtype=torch.float32, device="cuda")).requires_grad_()
weight = apart(make([2], [2147483648], 0, 2147483649, torch.float32, lambda i: torch.tensor([1.0], dtype=torch.float32, device="cuda")[i % 1])).requires_grad_()
bias = apart(torch.full([2], 1.0, dtype=torch.float32, device="cuda")).requires_grad_()
grad_y = apart(torch.tensor([1.0, 1.0, 1.0, 4.0], dtype=torch.float32, device="cuda").reshape([1, 2, 2]))
try:
    got = run(x, weight, bias, grad_y)
finally: torch.cuda.synchronize()
want = run(*(t.clone(memory_format=torch.contiguous_format) for t in [x.cpu().double(), weight.cpu().double(), bias.cpu().double(), grad_y.cpu().double()]), reference=True)
torch.testing.assert_close(got[0][0:1, 0:2, 0:2, ...][0:1, 0:2, 0:2, ...].cpu().double(), want[0][0:1, 0:2, 0:2, ...].double(), rtol=0.1, atol=0.1, equal_nan=True)
