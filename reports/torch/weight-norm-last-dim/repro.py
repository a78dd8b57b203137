# torch/weight_norm: out-of-bounds write of an internal buffer of 4 bytes, just past its end, in the forward pass
# Found by warpfuzz (PyTorch 2.11.0+cu130, NVIDIA H100 80GB HBM3). If it passes, run it under: PYTORCH_NO_CUDA_MEMORY_CACHING=1 compute-sanitizer --error-exitcode 1 python
import torch
def run(g, v, grad_y, last=1, reference=False):
    y = torch._weight_norm(v.contiguous(), g.contiguous(), last)
    return [y, *torch.autograd.grad([y], [v, g], [grad_y])]
g = torch.full([1, 1], 1.0, dtype=torch.float32, device="cuda").requires_grad_()
v = torch.full([1, 1], 1.0, dtype=torch.float32, device="cuda").requires_grad_()
grad_y = torch.full([1, 1], 1.0, dtype=torch.float32, device="cuda")
got = run(g, v, grad_y)
torch.cuda.synchronize()
want = run(*(t.clone(memory_format=torch.contiguous_format) for t in [g.cpu().double(), v.cpu().double(), grad_y.cpu().double()]), reference=True)
torch.testing.assert_close(got[0][0:1, 0:1, ...][0:1, 0:1, ...].cpu().double(), want[0][0:1, 0:1, ...].double(), rtol=0.1, atol=0.1, equal_nan=True)
