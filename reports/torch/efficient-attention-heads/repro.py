# torch/attention_efficient: a launch was rejected (CUDA error: invalid argument), in the forward pass
# Found by warpfuzz (PyTorch 2.11.0+cu130, NVIDIA H100 80GB HBM3).
import torch
import torch.nn.functional as F
def run(v, q, k, grad_y, causal=0, reference=False):
    with torch.enable_grad() if reference else torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.EFFICIENT_ATTENTION):
        y = F.scaled_dot_product_attention(q, k, v, is_causal=bool(causal))
        return [y, *torch.autograd.grad([y], [q, k, v], [grad_y])]
v = torch.full([1, 65536, 1, 8], 1.0, dtype=torch.float32, device="cuda").requires_grad_()
q = torch.full([1, 65536, 1, 8], 0.0, dtype=torch.float32, device="cuda").requires_grad_()
k = torch.full([1, 65536, 1, 8], 0.0, dtype=torch.float32, device="cuda").requires_grad_()
grad_y = torch.full([1, 65536, 1, 8], 1.0, dtype=torch.float32, device="cuda")
got = run(v, q, k, grad_y)
torch.cuda.synchronize()
