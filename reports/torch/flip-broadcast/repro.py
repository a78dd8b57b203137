# torch/flip: out-of-bounds write into the guard around a buffer, in the backward pass
# Found by warpfuzz (PyTorch 2.11.0+cu130, NVIDIA H100 80GB HBM3). If it passes, run it under: PYTORCH_NO_CUDA_MEMORY_CACHING=1 compute-sanitizer --error-exitcode 1 python
__import__("os").environ["PYTORCH_CUDA_ALLOC_CONF"] = "expandable_segments:True"
import torch
def apart(t, spacer=torch.empty(1, device="cuda")): return torch.cuda.synchronize() or torch.cuda.set_stream(torch.cuda.Stream()) or t  # Each stream's tensors lie far from the rest, so a stray access faults.
def make(shape, strides, offset, span, dtype, value):
    flat = torch.empty(offset + span, dtype=dtype, device="cuda")
    for at in range(0, span, 2**26):
        flat[offset + at :][: 2**26] = value(torch.arange(at, min(at + 2**26, span), device="cuda"))
    return flat.as_strided(shape, strides, offset)
def run(x, grad_y, reference=False):
    y = x.flip(1)
    return [y, *torch.autograd.grad([y], [x], [grad_y])]
x = apart(torch.full([1, 27258, 46339], 1.0, dtype=torch.bfloat16, device="cuda")).requires_grad_()
grad_y = apart(make([1, 27258, 46339], [27258, 1, 0], 0, 27258, torch.bfloat16, lambda i: torch.tensor([1.0], dtype=torch.bfloat16, device="cuda")[i % 1]))
try:
    run(x, grad_y), torch.manual_seed(0), x.data.uniform_(1, 9)  # Equal values hide a stray read, so it runs again on others.
    got = run(x, grad_y)
finally: torch.cuda.synchronize()
want = run(*(t.clone(memory_format=torch.contiguous_format) for t in [x[0:1, 0:27258, 46338:46339, ...].cpu().double(), grad_y[0:1, 0:27258, 46338:46339, ...].cpu().double()]), reference=True)
torch.testing.assert_close(got[1][0:1, 0:27258, 46338:46339, ...][0:1, 0:27258, 0:1, ...].cpu().double(), want[1][0:1, 0:27258, 0:1, ...].double(), rtol=0.1, atol=0.1, equal_nan=True)
want = run(*(t.clone(memory_format=torch.contiguous_format) for t in [x[0:1, 0:27258, 0:1, ...].cpu().double(), grad_y[0:1, 0:27258, 0:1, ...].cpu().double()]), reference=True)
torch.testing.assert_close(got[1][0:1, 0:27258, 0:1, ...][0:1, 0:27258, 0:1, ...].cpu().double(), want[1][0:1, 0:27258, 0:1, ...].double(), rtol=0.1, atol=0.1, equal_nan=True)
want = run(*(t.clone(memory_format=torch.contiguous_format) for t in [x[0:1, 0:27258, 20865:20866, ...].cpu().double(), grad_y[0:1, 0:27258, 20865:20866, ...].cpu().double()]), reference=True)
torch.testing.assert_close(got[1][0:1, 0:27258, 20865:20866, ...][0:1, 0:27258, 0:1, ...].cpu().double(), want[1][0:1, 0:27258, 0:1, ...].double(), rtol=0.1, atol=0.1, equal_nan=True)
