# torch/attention_efficient: it raised RuntimeError: cutlassB: no kernel found to launch!, in the
# backward pass
# Found by warpfuzz (PyTorch 2.11.0+cu130, NVIDIA H100 80GB HBM3).

import torch
import torch.nn.functional as F


def run(q, k, v, grad_y, causal=0):
    with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.EFFICIENT_ATTENTION):
        y = F.scaled_dot_product_attention(q, k, v, is_causal=bool(causal))
        return [y, *torch.autograd.grad([y], [q, k, v], [grad_y])]


q = torch.full([1, 1, 1, 8], 0.0, dtype=torch.float32, device="cuda").requires_grad_()
k = torch.full([1, 1, 1, 8], 0.0, dtype=torch.float32, device="cuda").requires_grad_()
v = torch.tensor(
    [1.0, 1.0, 1.0, 1.0, 1.0, 1.0, 1.0, 1.0], dtype=torch.float32, device="cuda"
).as_strided([1, 1, 1, 8], [8, 1, 1, 1]).requires_grad_()
grad_y = torch.full([1, 1, 1, 8], 1.0, dtype=torch.float32, device="cuda")

run(q, k, v, grad_y)
torch.cuda.synchronize()
