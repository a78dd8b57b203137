# torch/attention_flash: out-of-bounds write of `workspace_2`, just past its end, in the forward
# pass
# Found by warpfuzz (PyTorch 2.11.0+cu130, NVIDIA H100 80GB HBM3).
# If it passes, run it under:
#   PYTORCH_NO_CUDA_MEMORY_CACHING=1 compute-sanitizer --error-exitcode 1 python

import torch
import torch.nn.functional as F


def on_cpu(tensor):
    """A contiguous copy, since the CPU's kernels have bugs of their own in other layouts."""
    dtype = torch.float64 if tensor.is_floating_point() else tensor.dtype
    return tensor.to("cpu", dtype).clone(memory_format=torch.contiguous_format)


def run(q, k, v, causal=0, reference=False):
    if reference:
        y = F.scaled_dot_product_attention(q, k, v, is_causal=bool(causal))
        return [y]
    with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.FLASH_ATTENTION):
        y = F.scaled_dot_product_attention(q, k, v, is_causal=bool(causal))
        return [y]


q = torch.full([1, 1, 1, 8], 0.0, dtype=torch.float16, device="cuda").requires_grad_()
k = torch.full([1, 1, 257, 8], 0.0, dtype=torch.float16, device="cuda").requires_grad_()
v = torch.full([1, 1, 257, 8], 1.0, dtype=torch.float16, device="cuda").requires_grad_()

got = run(q, k, v)
torch.cuda.synchronize()
want = run(on_cpu(q), on_cpu(k), on_cpu(v), reference=True)
torch.testing.assert_close(
    got[0].cpu().double(), want[0].double(), rtol=0.1, atol=0.1, equal_nan=True
)
