# torch/attention_efficient_masked: it raised RuntimeError: The size of tensor a (65536) must match
# the size of tensor b (65535) at non-singleton dimension 0, in the backward pass
# Found by warpfuzz (PyTorch 2.11.0+cu130, NVIDIA H100 80GB HBM3).

import torch
import torch.nn.functional as F


def run(q, k, v, mask, grad_y):
    with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.EFFICIENT_ATTENTION):
        y = F.scaled_dot_product_attention(q, k, v, mask)
        return [y, *torch.autograd.grad([y], [q, k, v, mask], [grad_y])]


q = torch.full([65536, 1, 1, 8], 0.0, dtype=torch.float32, device="cuda").requires_grad_()
k = torch.full([65536, 1, 1, 8], 0.0, dtype=torch.float32, device="cuda").requires_grad_()
v = torch.full([65536, 1, 1, 8], 1.0, dtype=torch.float32, device="cuda").requires_grad_()
mask = torch.full([65536, 1, 1, 1], 0.0, dtype=torch.float32, device="cuda").requires_grad_()
grad_y = torch.full([65536, 1, 1, 8], 1.0, dtype=torch.float32, device="cuda")

run(q, k, v, mask, grad_y)
torch.cuda.synchronize()
