# torch/multi_margin_loss: an illegal memory access, in the forward pass
# Found by warpfuzz (PyTorch 2.11.0+cu130, NVIDIA H100 80GB HBM3). If it passes, run it under: PYTORCH_NO_CUDA_MEMORY_CACHING=1 compute-sanitizer --error-exitcode 1 python
__import__("os").environ["PYTORCH_CUDA_ALLOC_CONF"] = "expandable_segments:True"
import torch
import torch.nn.functional as F
def apart(t, spacer=torch.empty(1, device="cuda")): return torch.cuda.synchronize() or torch.cuda.set_stream(torch.cuda.Stream()) or t  # Each stream's tensors lie far from the rest, so a stray access faults.
def run(x, target, grad_y, power=1, reference=False):
    y = F.multi_margin_loss(x, target, power, 0.5, reduction='none')
    return [y, *torch.autograd.grad([y], [x], [grad_y])]
x = apart(torch.full([65536, 32769], 1.0, dtype=torch.float32, device="cuda")).requires_grad_()
target = apart(torch.full([65536], 0, dtype=torch.int64, device="cuda"))
grad_y = apart(torch.full([65536], 1.0, dtype=torch.float32, device="cuda"))
try:
    run(x, target, grad_y), torch.manual_seed(0), x.data.uniform_(1, 9)  # Equal values hide a stray read, so it runs again on others.
    got = run(x, target, grad_y)
finally: torch.cuda.synchronize()
want = run(*(t.clone(memory_format=torch.contiguous_format) for t in [x[65535:65536, 0:32769, ...].cpu().double(), target[65535:65536, ...].cpu(), grad_y[65535:65536, ...].cpu().double()]), reference=True)
torch.testing.assert_close(got[0][65535:65536, ...][0:1, ...].cpu().double(), want[0][0:1, ...].double(), rtol=0.1, atol=0.1, equal_nan=True)
want = run(*(t.clone(memory_format=torch.contiguous_format) for t in [x[0:1, 0:32769, ...].cpu().double(), target[0:1, ...].cpu(), grad_y[0:1, ...].cpu().double()]), reference=True)
torch.testing.assert_close(got[0][0:1, ...][0:1, ...].cpu().double(), want[0][0:1, ...].double(), rtol=0.1, atol=0.1, equal_nan=True)
want = run(*(t.clone(memory_format=torch.contiguous_format) for t in [x[65534:65535, 0:32769, ...].cpu().double(), target[65534:65535, ...].cpu(), grad_y[65534:65535, ...].cpu().double()]), reference=True)
torch.testing.assert_close(got[0][65534:65535, ...][0:1, ...].cpu().double(), want[0][0:1, ...].double(), rtol=0.1, atol=0.1, equal_nan=True)
want = run(*(t.clone(memory_format=torch.contiguous_format) for t in [x[38054:38055, 0:32769, ...].cpu().double(), target[38054:38055, ...].cpu(), grad_y[38054:38055, ...].cpu().double()]), reference=True)
torch.testing.assert_close(got[0][38054:38055, ...][0:1, ...].cpu().double(), want[0][0:1, ...].double(), rtol=0.1, atol=0.1, equal_nan=True)
