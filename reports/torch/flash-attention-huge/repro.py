# torch/attention_flash: an illegal memory access, in the backward pass
# Found by warpfuzz (PyTorch 2.11.0+cu130, NVIDIA H100 80GB HBM3).
# If it passes, run it under:
#   PYTORCH_NO_CUDA_MEMORY_CACHING=1 compute-sanitizer --error-exitcode 1 python

import os

os.environ["PYTORCH_CUDA_ALLOC_CONF"] = "expandable_segments:True"

import torch
import torch.nn.functional as F


# Takes the first range of addresses, which may lie beside the driver's own memory.
spacer = torch.empty(1, device="cuda")


def apart(tensor):
    """Each stream's tensors lie far from the rest, so that a stray access faults."""
    torch.cuda.synchronize()
    torch.cuda.set_stream(torch.cuda.Stream())
    return tensor


def mix(z):
    """SplitMix64, which gives each position its own random bits."""
    for shift, factor in [(30, -4658895280553007687), (27, -7723592293110705685), (31, 1)]:
        z = (z ^ (z >> shift & (1 << 64 - shift) - 1)) * factor
    return z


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


def run(q, k, v, grad_y, causal=0, reference=False):
    if reference:
        y = F.scaled_dot_product_attention(q, k, v, is_causal=bool(causal))
        return [y, *torch.autograd.grad([y], [q, k, v], [grad_y])]
    with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.FLASH_ATTENTION):
        y = F.scaled_dot_product_attention(q, k, v, is_causal=bool(causal))
        return [y, *torch.autograd.grad([y], [q, k, v], [grad_y])]


q = apart(
    make(
        [192, 129, 343, 256],
        [11327232, 87808, 256, 1],
        0,
        torch.float16,
        lambda i: (-2 + i // 12).clamp(max=1),
    )
).requires_grad_()
k = apart(
    make(
        [192, 129, 3, 256],
        [99072, 768, 256, 1],
        0,
        torch.float16,
        lambda i: (-2 + i // 18).clamp(max=1),
    )
).requires_grad_()
v = apart(
    make(
        [192, 129, 3, 256],
        [99072, 768, 256, 1],
        0,
        torch.float16,
        lambda i: -3 + (
            (
                mix(i * -7046029254386353131 + -1935704446450158701) >> 11 & 2**53 - 1
            ).double() * (7 / 2**53)
        ).long(),
    )
).requires_grad_()
grad_y = apart(
    make(
        [192, 129, 343, 256],
        [11327232, 87808, 256, 1],
        0,
        torch.float16,
        lambda i: (
            4 + (mix(i * -7046029254386353131 + 4474546045293700351) >> 40).float() / 2**23
        ) * 2.0**0,
    )
)

try:
    got = run(q, k, v, grad_y)
finally:
    torch.cuda.synchronize()
want = run(
    on_cpu(q[191:192, 128:129]),
    on_cpu(k[191:192, 128:129]),
    on_cpu(v[191:192, 128:129]),
    on_cpu(grad_y[191:192, 128:129]),
    reference=True,
)
torch.testing.assert_close(
    got[1][191:192, 128:129].cpu().double(), want[1].double(), rtol=0.1, atol=0.1, equal_nan=True
)
want = run(
    on_cpu(q[0:1, 0:1]),
    on_cpu(k[0:1, 0:1]),
    on_cpu(v[0:1, 0:1]),
    on_cpu(grad_y[0:1, 0:1]),
    reference=True,
)
torch.testing.assert_close(
    got[1][0:1, 0:1].cpu().double(), want[1].double(), rtol=0.1, atol=0.1, equal_nan=True
)
want = run(
    on_cpu(q[189:190, 75:76]),
    on_cpu(k[189:190, 75:76]),
    on_cpu(v[189:190, 75:76]),
    on_cpu(grad_y[189:190, 75:76]),
    reference=True,
)
torch.testing.assert_close(
    got[1][189:190, 75:76].cpu().double(), want[1].double(), rtol=0.1, atol=0.1, equal_nan=True
)
want = run(
    on_cpu(q[191:192, 120:121]),
    on_cpu(k[191:192, 120:121]),
    on_cpu(v[191:192, 120:121]),
    on_cpu(grad_y[191:192, 120:121]),
    reference=True,
)
torch.testing.assert_close(
    got[1][191:192, 120:121].cpu().double(), want[1].double(), rtol=0.1, atol=0.1, equal_nan=True
)
