# torch/replication_pad3d: an illegal memory access, in the forward pass
# Found by warpfuzz (PyTorch 2.11.0+cu130, NVIDIA H100 80GB HBM3). If it passes, run it under: PYTORCH_NO_CUDA_MEMORY_CACHING=1 compute-sanitizer --error-exitcode 1 python
__import__("os").environ["PYTORCH_CUDA_ALLOC_CONF"] = "expandable_segments:True"
import torch
import torch.nn.functional as F
def apart(t, spacer=torch.empty(1, device="cuda")): return torch.cuda.synchronize() or torch.cuda.set_stream(torch.cuda.Stream()) or t  # Each stream's tensors lie far from the rest, so a stray access faults.
def run(x, grad_y, before_d=2, before_h=0, before_w=0, after_d=2, after_h=0, after_w=0, reference=False):
    y = F.pad(x, [before_w, after_w, before_h, after_h, before_d, after_d], 'replicate')
    return [y, *torch.autograd.grad([y], [x], [grad_y])]
x = apart(torch.full([1, 1, 1, 1, 429496730], 1.0, dtype=torch.float32, device="cuda")).requires_grad_()
grad_y = apart(torch.full([1, 1, 5, 1, 429496730], 1.0, dtype=torch.float32, device="cuda"))
try:
    run(x, grad_y), torch.manual_seed(0), x.data.uniform_(1, 9), grad_y.data.uniform_(1, 9)  # Equal values hide a stray read, so it runs again on others.
    got = run(x, grad_y)
finally: torch.cuda.synchronize()
want = run(*(t.clone(memory_format=torch.contiguous_format) for t in [x[0:1, 0:1, 0:1, 0:1, 429495092:429496730, ...].cpu().double(), grad_y[0:1, 0:1, 0:5, 0:1, 429495092:429496730, ...].cpu().double()]), reference=True)
torch.testing.assert_close(got[0][0:1, 0:1, 0:5, 0:1, 429495092:429496730, ...][0:1, 0:1, 0:5, 0:1, 1:1638, ...].cpu().double(), want[0][0:1, 0:1, 0:5, 0:1, 1:1638, ...].double(), rtol=0.1, atol=0.1, equal_nan=True)
want = run(*(t.clone(memory_format=torch.contiguous_format) for t in [x[0:1, 0:1, 0:1, 0:1, 0:1638, ...].cpu().double(), grad_y[0:1, 0:1, 0:5, 0:1, 0:1638, ...].cpu().double()]), reference=True)
torch.testing.assert_close(got[0][0:1, 0:1, 0:5, 0:1, 0:1638, ...][0:1, 0:1, 0:5, 0:1, 0:1637, ...].cpu().double(), want[0][0:1, 0:1, 0:5, 0:1, 0:1637, ...].double(), rtol=0.1, atol=0.1, equal_nan=True)
want = run(*(t.clone(memory_format=torch.contiguous_format) for t in [x[0:1, 0:1, 0:1, 0:1, 284939352:284940990, ...].cpu().double(), grad_y[0:1, 0:1, 0:5, 0:1, 284939352:284940990, ...].cpu().double()]), reference=True)
torch.testing.assert_close(got[0][0:1, 0:1, 0:5, 0:1, 284939352:284940990, ...][0:1, 0:1, 0:5, 0:1, 1:1637, ...].cpu().double(), want[0][0:1, 0:1, 0:5, 0:1, 1:1637, ...].double(), rtol=0.1, atol=0.1, equal_nan=True)
