# torch/nll_loss2d_sum: an illegal memory access, in the backward pass
# Found by warpfuzz (PyTorch 2.11.0+cu130, NVIDIA H100 80GB HBM3). If it passes, run it under: PYTORCH_NO_CUDA_MEMORY_CACHING=1 compute-sanitizer --error-exitcode 1 python
__import__("os").environ["PYTORCH_CUDA_ALLOC_CONF"] = "expandable_segments:True"
import torch
import torch.nn.functional as F
def apart(t, spacer=torch.empty(1, device="cuda")): return torch.cuda.synchronize() or torch.cuda.set_stream(torch.cuda.Stream()) or t  # Each stream's tensors lie far from the rest, so a stray access faults.
def run(x, weight, target, grad_y, reference=False):
    y = F.nll_loss(x, target, weight, reduction='sum')
    return [y, *torch.autograd.grad([y], [x], [grad_y])]
x = apart(torch.full([1365, 1574412, 1, 1], 1.0, dtype=torch.float32, device="cuda")).requires_grad_()
weight = apart(torch.full([1574412], 1.0, dtype=torch.float32, device="cuda"))
target = apart(torch.full([1365, 1, 1], 0, dtype=torch.int64, device="cuda"))
grad_y = apart(torch.full([], 1.0, dtype=torch.float32, device="cuda"))
try:
    run(x, weight, target, grad_y), torch.manual_seed(0), x.data.uniform_(1, 9), weight.data.uniform_(1, 9)  # Equal values hide a stray read, so it runs again on others.
    got = run(x, weight, target, grad_y)
finally: torch.cuda.synchronize()
