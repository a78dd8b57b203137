# torch/max_pool3d: an illegal memory access, in the forward pass
# Found by warpfuzz (PyTorch 2.11.0+cu130, NVIDIA H100 80GB HBM3). If it passes, run it under: PYTORCH_NO_CUDA_MEMORY_CACHING=1 compute-sanitizer --error-exitcode 1 python
__import__("os").environ["PYTORCH_CUDA_ALLOC_CONF"] = "expandable_segments:True"
import torch
import torch.nn.functional as F
def apart(t, spacer=torch.empty(1, device="cuda")): return torch.cuda.synchronize() or torch.cuda.set_stream(torch.cuda.Stream()) or t  # Each stream's tensors lie far from the rest, so a stray access faults.
def run(x, grad_y, kernel_d=1, kernel_h=1, kernel_w=1, stride_d=4, stride_h=4, stride_w=1, padding_d=0, padding_h=0, padding_w=0, ceil_mode=0, dilation_d=1, dilation_h=1, dilation_w=1, reference=False):
    y = F.max_pool3d(x, [kernel_d, kernel_h, kernel_w], [stride_d, stride_h, stride_w], [padding_d, padding_h, padding_w], [dilation_d, dilation_h, dilation_w], bool(ceil_mode))
    return [y, *torch.autograd.grad([y], [x], [grad_y])]
x = apart(torch.full([1, 1, 154866609, 8, 3], 1.0, dtype=torch.float16, device="cuda")).requires_grad_()
grad_y = apart(torch.full([1, 1, 38716653, 2, 3], 1.0, dtype=torch.float16, device="cuda"))
try:
    run(x, grad_y), torch.manual_seed(0), x.data.uniform_(1, 9), grad_y.data.uniform_(1, 9)  # Equal values hide a stray read, so it runs again on others.
    got = run(x, grad_y)
finally: torch.cuda.synchronize()
want = run(*(t.clone(memory_format=torch.contiguous_format) for t in [x[0:1, 0:1, 154866016:154866609, 0:8, 0:3, ...].cpu().double(), grad_y[0:1, 0:1, 38716504:38716653, 0:2, 0:3, ...].cpu().double()]), reference=True)
torch.testing.assert_close(got[0][0:1, 0:1, 38716504:38716653, 0:2, 0:3, ...][0:1, 0:1, 2:149, 0:2, 0:3, ...].cpu().double(), want[0][0:1, 0:1, 2:149, 0:2, 0:3, ...].double(), rtol=0.1, atol=0.1, equal_nan=True)
want = run(*(t.clone(memory_format=torch.contiguous_format) for t in [x[0:1, 0:1, 0:590, 0:8, 0:3, ...].cpu().double(), grad_y[0:1, 0:1, 0:148, 0:2, 0:3, ...].cpu().double()]), reference=True)
torch.testing.assert_close(got[0][0:1, 0:1, 0:148, 0:2, 0:3, ...][0:1, 0:1, 0:146, 0:2, 0:3, ...].cpu().double(), want[0][0:1, 0:1, 0:146, 0:2, 0:3, ...].double(), rtol=0.1, atol=0.1, equal_nan=True)
want = run(*(t.clone(memory_format=torch.contiguous_format) for t in [x[0:1, 0:1, 89478188:89478780, 0:8, 0:3, ...].cpu().double(), grad_y[0:1, 0:1, 22369547:22369695, 0:2, 0:3, ...].cpu().double()]), reference=True)
torch.testing.assert_close(got[0][0:1, 0:1, 22369547:22369695, 0:2, 0:3, ...][0:1, 0:1, 2:146, 0:2, 0:3, ...].cpu().double(), want[0][0:1, 0:1, 2:146, 0:2, 0:3, ...].double(), rtol=0.1, atol=0.1, equal_nan=True)
want = run(*(t.clone(memory_format=torch.contiguous_format) for t in [x[0:1, 0:1, 1332520:1333110, 0:8, 0:3, ...].cpu().double(), grad_y[0:1, 0:1, 333130:333278, 0:2, 0:3, ...].cpu().double()]), reference=True)
torch.testing.assert_close(got[0][0:1, 0:1, 333130:333278, 0:2, 0:3, ...][0:1, 0:1, 2:146, 0:2, 0:3, ...].cpu().double(), want[0][0:1, 0:1, 2:146, 0:2, 0:3, ...].double(), rtol=0.1, atol=0.1, equal_nan=True)
