# torch/nearest1d: an illegal memory access, in the forward pass
# Found by warpfuzz (PyTorch 2.11.0+cu130, NVIDIA H100 80GB HBM3). If it passes, run it under: PYTORCH_NO_CUDA_MEMORY_CACHING=1 compute-sanitizer --error-exitcode 1 python
import torch
import torch.nn.functional as F
def run(x, grad_y, out_w=1, reference=False):
    y = F.interpolate(x, [out_w], mode='nearest')
    return [y, *torch.autograd.grad([y], [x], [grad_y])]
x = torch.full([1, 2049, 1048576], 1.0, dtype=torch.float32, device="cuda").requires_grad_()
grad_y = torch.full([1, 2049, 1], 1.0, dtype=torch.float32, device="cuda")
run(x, grad_y), torch.manual_seed(0), x.data.uniform_(1, 9)  # Equal values hide a stray read, so it runs again on others.
got = run(x, grad_y)
torch.cuda.synchronize()
