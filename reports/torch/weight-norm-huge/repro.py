# torch/weight_norm: an illegal memory access, in the forward pass
# Found by warpfuzz (PyTorch 2.11.0+cu130, NVIDIA H100 80GB HBM3). If it passes, run it under: PYTORCH_NO_CUDA_MEMORY_CACHING=1 compute-sanitizer --error-exitcode 1 python
__import__("os").environ["PYTORCH_CUDA_ALLOC_CONF"] = "expandable_segments:True"
import torch
def apart(t, spacer=torch.empty(1, device="cuda")): return torch.cuda.synchronize() or torch.cuda.set_stream(torch.cuda.Stream()) or t  # Each stream's tensors lie far from the rest, so a stray access faults.
def run(g, v, grad_y, last=0, reference=False):
    y = torch._weight_norm(v.contiguous(), g.contiguous(), last)
    return [y, *torch.autograd.grad([y], [v, g], [grad_y])]
g = apart(torch.full([255406275, 1], 1.0, dtype=torch.float16, device="cuda")).requires_grad_()
v = apart(torch.full([255406275, 9], 1.0, dtype=torch.float16, device="cuda")).requires_grad_()
grad_y = apart(torch.full([255406275, 9], 1.0, dtype=torch.float16, device="cuda"))
try:
    run(g, v, grad_y), torch.manual_seed(0), g.data.uniform_(1, 9), v.data.uniform_(1, 9), grad_y.data.uniform_(1, 9)  # Equal values hide a stray read, so it runs again on others.
    got = run(g, v, grad_y)
finally: torch.cuda.synchronize()
