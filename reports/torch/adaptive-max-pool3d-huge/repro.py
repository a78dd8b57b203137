# torch/adaptive_max_pool3d: an illegal memory access, in the backward pass
# Found by warpfuzz (PyTorch 2.11.0+cu130, NVIDIA H100 80GB HBM3). If it passes, run it under: PYTORCH_NO_CUDA_MEMORY_CACHING=1 compute-sanitizer --error-exitcode 1 python
__import__("os").environ["PYTORCH_CUDA_ALLOC_CONF"] = "expandable_segments:True"
import torch
import torch.nn.functional as F
def apart(t, spacer=torch.empty(1, device="cuda")): return torch.cuda.synchronize() or torch.cuda.set_stream(torch.cuda.Stream()) or t  # Each stream's tensors lie far from the rest, so a stray access faults.
def run(x, grad_y, out_d=1, out_h=1, out_w=1, reference=False):
    y = F.adaptive_max_pool3d(x, [out_d, out_h, out_w])
    return [y, *torch.autograd.grad([y], [x], [grad_y])]
x = apart(torch.full([1, 8073271, 1, 1, 266], 1.0, dtype=torch.float32, device="cuda")).requires_grad_()
grad_y = apart(torch.full([1, 8073271, 1, 1, 1], 1.0, dtype=torch.float32, device="cuda"))
try:
    run(x, grad_y), torch.manual_seed(0), x.data.uniform_(1, 9), grad_y.data.uniform_(1, 9)  # Equal values hide a stray read, so it runs again on others.
    got = run(x, grad_y)
finally: torch.cuda.synchronize()
want = run(*(t.clone(memory_format=torch.contiguous_format) for t in [x[0:1, 8073210:8073271, 0:1, 0:1, 0:266, ...].cpu().double(), grad_y[0:1, 8073210:8073271, 0:1, 0:1, 0:1, ...].cpu().double()]), reference=True)
torch.testing.assert_close(got[1][0:1, 8073210:8073271, 0:1, 0:1, 0:266, ...][0:1, 0:61, 0:1, 0:1, 0:266, ...].cpu().double(), want[1][0:1, 0:61, 0:1, 0:1, 0:266, ...].double(), rtol=0.1, atol=0.1, equal_nan=True)
want = run(*(t.clone(memory_format=torch.contiguous_format) for t in [x[0:1, 0:61, 0:1, 0:1, 0:266, ...].cpu().double(), grad_y[0:1, 0:61, 0:1, 0:1, 0:1, ...].cpu().double()]), reference=True)
torch.testing.assert_close(got[1][0:1, 0:61, 0:1, 0:1, 0:266, ...][0:1, 0:61, 0:1, 0:1, 0:266, ...].cpu().double(), want[1][0:1, 0:61, 0:1, 0:1, 0:266, ...].double(), rtol=0.1, atol=0.1, equal_nan=True)
want = run(*(t.clone(memory_format=torch.contiguous_format) for t in [x[0:1, 5128534:5128595, 0:1, 0:1, 0:266, ...].cpu().double(), grad_y[0:1, 5128534:5128595, 0:1, 0:1, 0:1, ...].cpu().double()]), reference=True)
torch.testing.assert_close(got[1][0:1, 5128534:5128595, 0:1, 0:1, 0:266, ...][0:1, 0:61, 0:1, 0:1, 0:266, ...].cpu().double(), want[1][0:1, 0:61, 0:1, 0:1, 0:266, ...].double(), rtol=0.1, atol=0.1, equal_nan=True)
