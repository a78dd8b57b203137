# torch/attention_flash: out-of-bounds write of `workspace_2`, just past its end, in the forward pass
# Found by warpfuzz (PyTorch 2.11.0+cu130, NVIDIA H100 80GB HBM3). If it passes, run it under: PYTORCH_NO_CUDA_MEMORY_CACHING=1 compute-sanitizer --error-exitcode 1 python
import torch
import torch.nn.functional as F
def run(v, q, k, grad_y, causal=0, reference=False):
    with torch.enable_grad() if reference else torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.FLASH_ATTENTION):
        y = F.scaled_dot_product_attention(q, k, v, is_causal=bool(causal))
        return [y, *torch.autograd.grad([y], [q, k, v], [grad_y])]
v = torch.full([1, 1, 257, 8], 1.0, dtype=torch.float16, device="cuda").requires_grad_()
q = torch.full([1, 1, 1, 8], 0.0, dtype=torch.float16, device="cuda").requires_grad_()
k = torch.full([1, 1, 257, 8], 0.0, dtype=torch.float16, device="cuda").requires_grad_()
grad_y = torch.full([1, 1, 1, 8], 1.0, dtype=torch.float16, device="cuda")
got = run(v, q, k, grad_y)
torch.cuda.synchronize()
want = run(*(t.clone(memory_format=torch.contiguous_format) for t in [v.cpu().double(), q.cpu().double(), k.cpu().double(), grad_y.cpu().double()]), reference=True)
torch.testing.assert_close(got[0][0:1, 0:1, 0:1, 0:8, ...][0:1, 0:1, 0:1, 0:8, ...].cpu().double(), want[0][0:1, 0:1, 0:1, 0:8, ...].double(), rtol=0.1, atol=0.1, equal_nan=True)
