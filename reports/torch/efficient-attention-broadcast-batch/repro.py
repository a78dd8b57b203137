# torch/attention_efficient: it raised RuntimeError: unsupported operation: more than one element of
# the written-to tensor refers to a single memory location. Please clone() the tensor before
# performing the operation., in the backward pass
# Found by warpfuzz (PyTorch 2.11.0+cu130, NVIDIA H200).

import torch
import torch.nn.functional as F


def run(q, k, v, grad_y, causal=0):
    with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.EFFICIENT_ATTENTION):
        y = F.scaled_dot_product_attention(q, k, v, is_causal=bool(causal))
        return [y, *torch.autograd.grad([y], [q, k, v], [grad_y])]


q = torch.tensor(
    [0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0], dtype=torch.float32, device="cuda"
).as_strided([65536, 1, 1, 8], [0, 8, 8, 1]).requires_grad_()
k = torch.full([65536, 1, 1, 8], 0.0, dtype=torch.float32, device="cuda").requires_grad_()
v = torch.full([65536, 1, 1, 8], 1.0, dtype=torch.float32, device="cuda").requires_grad_()
grad_y = torch.full([65536, 1, 1, 8], 1.0, dtype=torch.float32, device="cuda")

run(q, k, v, grad_y)
torch.cuda.synchronize()
