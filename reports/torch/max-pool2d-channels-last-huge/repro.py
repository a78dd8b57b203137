# torch/max_pool2d: an illegal memory access, in the forward pass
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


def on_cpu(tensor):
    """A contiguous copy, since the CPU's kernels have bugs of their own in other layouts."""
    dtype = torch.float64 if tensor.is_floating_point() else tensor.dtype
    return tensor.to("cpu", dtype).clone(memory_format=torch.contiguous_format)


def run(
    x,
    kernel_h=1,
    kernel_w=2,
    stride_h=1,
    stride_w=1,
    padding_h=0,
    padding_w=1,
    ceil_mode=0,
    dilation_h=1,
    dilation_w=1,
):
    y = F.max_pool2d(
        x,
        [kernel_h, kernel_w],
        [stride_h, stride_w],
        [padding_h, padding_w],
        [dilation_h, dilation_w],
        bool(ceil_mode),
    )
    return [y]


x = apart(
    make(
        [1, 1, 1073741825, 1],
        [1073741825, 1, 1, 1],
        1,
        torch.float16,
        lambda i: (
            0 + (mix(i * -7046029254386353131 + -6068019977806151668) >> 40).float() / 2**23
        ) * 2.0**0,
    )
).requires_grad_()

try:
    got = run(x)
finally:
    torch.cuda.synchronize()
want = run(on_cpu(x[:, :, 1073737729:1073741825]))
torch.testing.assert_close(
    got[0][:, :, 1073737729:1073741825][:, :, 2:4096].cpu().double(),
    want[0][:, :, 2:4096].double(),
    rtol=0.1,
    atol=0.1,
    equal_nan=True,
)
want = run(on_cpu(x[:, :, 0:4096]))
torch.testing.assert_close(
    got[0][:, :, 0:4096][:, :, 0:4094].cpu().double(),
    want[0][:, :, 0:4094].double(),
    rtol=0.1,
    atol=0.1,
    equal_nan=True,
)
want = run(on_cpu(x[:, :, 54625297:54629393]))
torch.testing.assert_close(
    got[0][:, :, 54625297:54629393][:, :, 2:4094].cpu().double(),
    want[0][:, :, 2:4094].double(),
    rtol=0.1,
    atol=0.1,
    equal_nan=True,
)
