# torch/attention_cudnn: `y`[0, 0, 0, 0] is 9.0, expected 5.0 within 1.2e-2
# Found by warpfuzz (PyTorch 2.11.0+cu130, NVIDIA H100 80GB HBM3).
# If it passes, run it under:
#   PYTORCH_NO_CUDA_MEMORY_CACHING=1 compute-sanitizer --error-exitcode 1 python

import torch
import torch.nn.functional as F


def make(shape, strides, offset, dtype, value, patches=()):
    """A tensor that holds value(i) at position i of its storage, except where it is patched."""
    span = 0 if 0 in shape else 1 + sum((n - 1) * step for n, step in zip(shape, strides))
    flat = torch.empty(offset + span, dtype=dtype, device="cuda")
    for at in range(0, span, 2**26):
        flat[offset + at :][: 2**26] = value(torch.arange(at, min(at + 2**26, span), device="cuda"))
    for at, patch in patches:
        flat[offset + at] = patch
    return flat.as_strided(shape, strides, offset)


def on_cpu(tensor):
    """A contiguous copy, since the CPU's kernels have bugs of their own in other layouts."""
    dtype = torch.float64 if tensor.is_floating_point() else tensor.dtype
    return tensor.to("cpu", dtype).clone(memory_format=torch.contiguous_format)


def run(q, k, v, causal=0, reference=False):
    if reference:
        y = F.scaled_dot_product_attention(q, k, v, is_causal=bool(causal))
        return [y]
    with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.CUDNN_ATTENTION):
        y = F.scaled_dot_product_attention(q, k, v, is_causal=bool(causal))
        return [y]


q = torch.full([2, 2, 2, 8], 1.0, dtype=torch.float16, device="cuda").requires_grad_()
k = make([2, 2, 2, 8], [32, 16, 8, 1], 1, torch.float16, lambda i: 0.0).requires_grad_()
v = make(
    [2, 2, 2, 8], [32, 16, 8, 1], 0, torch.float16, lambda i: (1 + i // 1).clamp(max=100)
).requires_grad_()

# A read before the first element then shows.
k.data.as_strided([1], [1], 0).fill_(torch.nan)
got = run(q, k, v)
torch.cuda.synchronize()
want = run(on_cpu(q), on_cpu(k), on_cpu(v), reference=True)
torch.testing.assert_close(
    got[0][0, 0, 0, 0].item(), want[0][0, 0, 0, 0].item(), rtol=0, atol=1.24e-2, equal_nan=True
)
