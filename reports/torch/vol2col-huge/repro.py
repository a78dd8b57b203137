# torch/conv3d_native: an illegal memory access, in the forward pass
# Found by warpfuzz (PyTorch 2.11.0+cu130, NVIDIA H200).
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


def run(
    x,
    weight,
    bias,
    groups=1,
    stride_d=1,
    stride_h=1,
    stride_w=1,
    dilation_d=1,
    dilation_h=1,
    dilation_w=1,
    padding_d=0,
    padding_h=0,
    padding_w=0,
    reference=False,
):
    if reference:
        y = F.conv3d(
            x,
            weight,
            bias,
            [stride_d, stride_h, stride_w],
            [padding_d, padding_h, padding_w],
            [dilation_d, dilation_h, dilation_w],
            groups,
        )
        return [y]
    with torch.backends.cudnn.flags(enabled=False):
        y = F.conv3d(
            x,
            weight,
            bias,
            [stride_d, stride_h, stride_w],
            [padding_d, padding_h, padding_w],
            [dilation_d, dilation_h, dilation_w],
            groups,
        )
        return [y]


x = apart(
    make(
        [1, 65537, 1, 1, 65536],
        [4295032832, 65536, 65536, 65536, 1],
        5,
        torch.float16,
        lambda i: (
            0 + (mix(i * -7046029254386353131 + -3804081237005286236) >> 40).float() / 2**23
        ) * 2.0**4,
    )
).requires_grad_()
weight = apart(
    make(
        [1, 65537, 1, 1, 1],
        [65537, 1, 1, 1, 1],
        0,
        torch.float16,
        lambda i: (
            0 + (mix(i * -7046029254386353131 + -1206423171557272614) >> 40).float() / 2**23
        ) * 2.0**0,
    )
).requires_grad_()
bias = apart(
    torch.tensor([-0.03961181640625], dtype=torch.float16, device="cuda").reshape([1])
).requires_grad_()

try:
    run(x, weight, bias)
finally:
    torch.cuda.synchronize()
