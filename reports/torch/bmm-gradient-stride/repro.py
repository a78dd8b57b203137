# torch/bmm: it raised RuntimeError: at::cuda::blas::gemm<at::BFloat16> argument ldb must be
# positive and less than 2147483647 but got 2147483648, in the backward pass
# Found by warpfuzz (PyTorch 2.11.0+cu130, NVIDIA H200).

import torch


def make(shape, strides, offset, dtype, value, patches=()):
    """A tensor that holds value(i) at position i of its storage, except where it is patched."""
    span = 0 if 0 in shape else 1 + sum((n - 1) * step for n, step in zip(shape, strides))
    flat = torch.empty(offset + span, dtype=dtype, device="cuda")
    for at in range(0, span, 2**26):
        flat[offset + at :][: 2**26] = value(torch.arange(at, min(at + 2**26, span), device="cuda"))
    for at, patch in patches:
        flat[offset + at] = patch
    return flat.as_strided(shape, strides, offset)


def run(a, b, grad_c, transpose_a=0, transpose_b=0):
    c = torch.bmm(a.mT if transpose_a else a, b.mT if transpose_b else b)
    return [c, *torch.autograd.grad([c], [a, b], [grad_c])]


a = torch.full([1, 2, 1], 1.0, dtype=torch.bfloat16, device="cuda").requires_grad_()
b = torch.full([1, 1, 1], 1.0, dtype=torch.bfloat16, device="cuda").requires_grad_()
grad_c = make([1, 2, 1], [4294967296, 2147483648, 1], 0, torch.bfloat16, lambda i: 1.0)

run(a, b, grad_c)
torch.cuda.synchronize()
