# torch/attention_efficient: a launch was rejected (CUDA error: invalid argument), in the forward
# pass
# Found by warpfuzz (PyTorch 2.11.0+cu130, NVIDIA H100 80GB HBM3).

import torch
import torch.nn.functional as F


def run(q, k, v, causal=0):
    with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.EFFICIENT_ATTENTION):
        y = F.scaled_dot_product_attention(q, k, v, is_causal=bool(causal))
        return [y]


q = torch.full([1, 65536, 1, 8], 0.0, dtype=torch.float32, device="cuda").requires_grad_()
k = torch.full([1, 65536, 1, 8], 0.0, dtype=torch.float32, device="cuda").requires_grad_()
v = torch.full([1, 65536, 1, 8], 1.0, dtype=torch.float32, device="cuda").requires_grad_()

run(q, k, v)
torch.cuda.synchronize()
