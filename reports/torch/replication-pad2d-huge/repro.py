# torch/replication_pad2d: an illegal memory access, in the forward pass
# Found by warpfuzz (PyTorch 2.11.0+cu130, NVIDIA H100 80GB HBM3). If it passes, run it under: PYTORCH_NO_CUDA_MEMORY_CACHING=1 compute-sanitizer --error-exitcode 1 python
__import__("os").environ["PYTORCH_CUDA_ALLOC_CONF"] = "expandable_segments:True"
import torch
import torch.nn.functional as F
def apart(t, spacer=torch.empty(1, device="cuda")): return torch.cuda.synchronize() or torch.cuda.set_stream(torch.cuda.Stream()) or t  # Each stream's tensors lie far from the rest, so a stray access faults.
def run(x, grad_y, before_h=0, before_w=0, after_h=0, after_w=3, reference=False):
    y = F.pad(x, [before_w, after_w, before_h, after_h], 'replicate')
    return [y, *torch.autograd.grad([y], [x], [grad_y])]
x = apart(torch.full([1, 1, 536872446, 1], 1.0, dtype=torch.float16, device="cuda")).requires_grad_()
grad_y = apart(torch.full([1, 1, 536872446, 4], 1.0, dtype=torch.float16, device="cuda"))
try:
    run(x, grad_y), torch.manual_seed(0), x.data.uniform_(1, 9), grad_y.data.uniform_(1, 9)  # Equal values hide a stray read, so it runs again on others.
    got = run(x, grad_y)
finally: torch.cuda.synchronize()
want = run(*(t.clone(memory_format=torch.contiguous_format) for t in [x[0:1, 0:1, 536870398:536872446, 0:1, ...].cpu().double(), grad_y[0:1, 0:1, 536870398:536872446, 0:4, ...].cpu().double()]), reference=True)
torch.testing.assert_close(got[0][0:1, 0:1, 536870398:536872446, 0:4, ...][0:1, 0:1, 1:2048, 0:4, ...].cpu().double(), want[0][0:1, 0:1, 1:2048, 0:4, ...].double(), rtol=0.1, atol=0.1, equal_nan=True)
want = run(*(t.clone(memory_format=torch.contiguous_format) for t in [x[0:1, 0:1, 0:2048, 0:1, ...].cpu().double(), grad_y[0:1, 0:1, 0:2048, 0:4, ...].cpu().double()]), reference=True)
torch.testing.assert_close(got[0][0:1, 0:1, 0:2048, 0:4, ...][0:1, 0:1, 0:2047, 0:4, ...].cpu().double(), want[0][0:1, 0:1, 0:2047, 0:4, ...].double(), rtol=0.1, atol=0.1, equal_nan=True)
want = run(*(t.clone(memory_format=torch.contiguous_format) for t in [x[0:1, 0:1, 536869888:536871936, 0:1, ...].cpu().double(), grad_y[0:1, 0:1, 536869888:536871936, 0:4, ...].cpu().double()]), reference=True)
torch.testing.assert_close(got[0][0:1, 0:1, 536869888:536871936, 0:4, ...][0:1, 0:1, 1:2047, 0:4, ...].cpu().double(), want[0][0:1, 0:1, 1:2047, 0:4, ...].double(), rtol=0.1, atol=0.1, equal_nan=True)
want = run(*(t.clone(memory_format=torch.contiguous_format) for t in [x[0:1, 0:1, 233382792:233384840, 0:1, ...].cpu().double(), grad_y[0:1, 0:1, 233382792:233384840, 0:4, ...].cpu().double()]), reference=True)
torch.testing.assert_close(got[0][0:1, 0:1, 233382792:233384840, 0:4, ...][0:1, 0:1, 1:2047, 0:4, ...].cpu().double(), want[0][0:1, 0:1, 1:2047, 0:4, ...].double(), rtol=0.1, atol=0.1, equal_nan=True)
