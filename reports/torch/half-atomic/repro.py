# torch/scatter_add: out-of-bounds write of `y`, just past its end, in the forward pass
# Found by warpfuzz (PyTorch 2.11.0+cu130, NVIDIA H100 80GB HBM3). If it passes, run it under: PYTORCH_NO_CUDA_MEMORY_CACHING=1 compute-sanitizer --error-exitcode 1 python
import torch
def run(source, index, base, grad_y, reference=False):
    y = base.scatter_add(1, index, source)
    return [y, *torch.autograd.grad([y], [source, base], [grad_y])]
source = torch.full([1, 1, 3], 1.0, dtype=torch.float16, device="cuda").requires_grad_()
index = torch.full([1, 1, 3], 0, dtype=torch.int64, device="cuda")
base = torch.full([1, 1, 3], 1.0, dtype=torch.float16, device="cuda").requires_grad_()
grad_y = torch.full([1, 1, 3], 1.0, dtype=torch.float16, device="cuda")
got = run(source, index, base, grad_y)
torch.cuda.synchronize()
want = run(*(t.clone(memory_format=torch.contiguous_format) for t in [source.cpu().double(), index.cpu(), base.cpu().double(), grad_y.cpu().double()]), reference=True)
torch.testing.assert_close(got[0][0:1, 0:1, 0:3, ...][0:1, 0:1, 0:3, ...].cpu().double(), want[0][0:1, 0:1, 0:3, ...].double(), rtol=0.1, atol=0.1, equal_nan=True)
