# torch/adaptive_avg_pool2d: an illegal memory access, in the forward pass
# Found by warpfuzz (PyTorch 2.11.0+cu130, NVIDIA H100 80GB HBM3). If it passes, run it under: PYTORCH_NO_CUDA_MEMORY_CACHING=1 compute-sanitizer --error-exitcode 1 python
import torch
import torch.nn.functional as F
def run(x, grad_y, out_h=8, out_w=1063, reference=False):
    y = F.adaptive_avg_pool2d(x, [out_h, out_w])
    return [y, *torch.autograd.grad([y], [x], [grad_y])]
x = torch.full([64, 7397, 1, 1], 1.0, dtype=torch.float16, device="cuda").requires_grad_()
grad_y = torch.full([64, 7397, 8, 1063], 1.0, dtype=torch.float16, device="cuda")
run(x, grad_y), torch.manual_seed(0), grad_y.data.uniform_(1, 9)  # Equal values hide a stray read, so it runs again on others.
got = run(x, grad_y)
torch.cuda.synchronize()
