# torch/avg_pool3d: an illegal memory access, in the backward pass
# Found by warpfuzz (PyTorch 2.11.0+cu130, NVIDIA H100 80GB HBM3). If it passes, run it under: PYTORCH_NO_CUDA_MEMORY_CACHING=1 compute-sanitizer --error-exitcode 1 python
__import__("os").environ["PYTORCH_CUDA_ALLOC_CONF"] = "expandable_segments:True"
import torch
import torch.nn.functional as F
def apart(t, spacer=torch.empty(1, device="cuda")): return torch.cuda.synchronize() or torch.cuda.set_stream(torch.cuda.Stream()) or t  # Each stream's tensors lie far from the rest, so a stray access faults.
def run(x, grad_y, kernel_d=1, kernel_h=1, kernel_w=4, stride_d=1, stride_h=1, stride_w=2, padding_d=0, padding_h=0, padding_w=0, ceil_mode=0, count_include_pad=0, reference=False):
    y = F.avg_pool3d(x, [kernel_d, kernel_h, kernel_w], [stride_d, stride_h, stride_w], [padding_d, padding_h, padding_w], bool(ceil_mode), bool(count_include_pad))
    return [y, *torch.autograd.grad([y], [x], [grad_y])]
x = apart(torch.full([2, 4, 5, 5, 13421772], 1.0, dtype=torch.bfloat16, device="cuda")).requires_grad_()
grad_y = apart(torch.full([2, 4, 5, 5, 6710885], 1.0, dtype=torch.bfloat16, device="cuda"))
try:
    run(x, grad_y), torch.manual_seed(0), x.data.uniform_(1, 9), grad_y.data.uniform_(1, 9)  # Equal values hide a stray read, so it runs again on others.
    got = run(x, grad_y)
finally: torch.cuda.synchronize()
want = run(*(t.clone(memory_format=torch.contiguous_format) for t in [x[0:2, 0:4, 0:5, 0:5, 13421720:13421772, ...].cpu().double(), grad_y[0:2, 0:4, 0:5, 0:5, 6710860:6710885, ...].cpu().double()]), reference=True)
torch.testing.assert_close(got[1][0:2, 0:4, 0:5, 0:5, 13421720:13421772, ...][0:2, 0:4, 0:5, 0:5, 6:52, ...].cpu().double(), want[1][0:2, 0:4, 0:5, 0:5, 6:52, ...].double(), rtol=0.1, atol=0.1, equal_nan=True)
want = run(*(t.clone(memory_format=torch.contiguous_format) for t in [x[0:2, 0:4, 0:5, 0:5, 0:51, ...].cpu().double(), grad_y[0:2, 0:4, 0:5, 0:5, 0:24, ...].cpu().double()]), reference=True)
torch.testing.assert_close(got[1][0:2, 0:4, 0:5, 0:5, 0:51, ...][0:2, 0:4, 0:5, 0:5, 0:45, ...].cpu().double(), want[1][0:2, 0:4, 0:5, 0:5, 0:45, ...].double(), rtol=0.1, atol=0.1, equal_nan=True)
want = run(*(t.clone(memory_format=torch.contiguous_format) for t in [x[0:2, 0:4, 0:5, 0:5, 102:154, ...].cpu().double(), grad_y[0:2, 0:4, 0:5, 0:5, 51:76, ...].cpu().double()]), reference=True)
torch.testing.assert_close(got[1][0:2, 0:4, 0:5, 0:5, 102:154, ...][0:2, 0:4, 0:5, 0:5, 6:46, ...].cpu().double(), want[1][0:2, 0:4, 0:5, 0:5, 6:46, ...].double(), rtol=0.1, atol=0.1, equal_nan=True)
want = run(*(t.clone(memory_format=torch.contiguous_format) for t in [x[0:2, 0:4, 0:5, 0:5, 2370416:2370467, ...].cpu().double(), grad_y[0:2, 0:4, 0:5, 0:5, 1185208:1185232, ...].cpu().double()]), reference=True)
torch.testing.assert_close(got[1][0:2, 0:4, 0:5, 0:5, 2370416:2370467, ...][0:2, 0:4, 0:5, 0:5, 6:45, ...].cpu().double(), want[1][0:2, 0:4, 0:5, 0:5, 6:45, ...].double(), rtol=0.1, atol=0.1, equal_nan=True)
