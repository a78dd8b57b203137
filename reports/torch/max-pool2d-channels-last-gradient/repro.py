# torch/max_pool1d: an illegal memory access, in the backward pass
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


def run(x, grad_y, kernel_w=1, stride_w=1, padding_w=0, ceil_mode=0, dilation_w=1):
    y = F.max_pool1d(x, [kernel_w], [stride_w], [padding_w], [dilation_w], bool(ceil_mode))
    return [y, *torch.autograd.grad([y], [x], [grad_y])]


x = apart(
    make(
        [1, 65535, 32769],
        [2147516415, 1, 65535],
        0,
        torch.bfloat16,
        lambda i: (
            0 + (mix((i % 3) * -7046029254386353131 + 3778284852456847988) >> 40).float() / 2**23
        ) * 2.0**3,
    )
).requires_grad_()
grad_y = apart(
    make(
        [1, 65535, 32769],
        [2147516415, 1, 65535],
        8,
        torch.bfloat16,
        lambda i: (
            0 + (mix((i % 3) * -7046029254386353131 + -4628554019528649344) >> 40).float() / 2**23
        ) * 2.0**7,
    )
)

try:
    got = run(x, grad_y)
finally:
    torch.cuda.synchronize()
want = run(on_cpu(x[:, 65504:65535, 32513:32769]), on_cpu(grad_y[:, 65504:65535, 32513:32769]))
torch.testing.assert_close(
    got[1][:, 65504:65535, 32513:32769][:, :, 2:256].cpu().double(),
    want[1][:, :, 2:256].double(),
    rtol=0.1,
    atol=0.1,
    equal_nan=True,
)
want = run(on_cpu(x[:, 0:31, 0:256]), on_cpu(grad_y[:, 0:31, 0:256]))
torch.testing.assert_close(
    got[1][:, 0:31, 0:256][:, :, 0:254].cpu().double(),
    want[1][:, :, 0:254].double(),
    rtol=0.1,
    atol=0.1,
    equal_nan=True,
)
want = run(on_cpu(x[:, 65504:65535, 0:256]), on_cpu(grad_y[:, 65504:65535, 0:256]))
torch.testing.assert_close(
    got[1][:, 65504:65535, 0:256][:, :, 0:254].cpu().double(),
    want[1][:, :, 0:254].double(),
    rtol=0.1,
    atol=0.1,
    equal_nan=True,
)
want = run(on_cpu(x[:, 1677:1708, 26880:27136]), on_cpu(grad_y[:, 1677:1708, 26880:27136]))
torch.testing.assert_close(
    got[1][:, 1677:1708, 26880:27136][:, :, 2:254].cpu().double(),
    want[1][:, :, 2:254].double(),
    rtol=0.1,
    atol=0.1,
    equal_nan=True,
)
