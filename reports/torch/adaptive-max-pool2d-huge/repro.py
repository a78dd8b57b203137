# torch/adaptive_max_pool2d: an illegal memory access, in the backward pass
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


def run(x, grad_y, out_h=1, out_w=2):
    y = F.adaptive_max_pool2d(x, [out_h, out_w])
    return [y, *torch.autograd.grad([y], [x], [grad_y])]


x = apart(
    make(
        [262144, 256, 33, 1],
        [8448, 33, 1, 1],
        0,
        torch.float32,
        lambda i: 1 + (
            (
                mix(i * -7046029254386353131 + -7046029254386353131) >> 11 & 2**53 - 1
            ).double() * (9 / 2**53)
        ).long(),
    )
).requires_grad_()
grad_y = apart(torch.full([262144, 256, 1, 2], 1.0, dtype=torch.float32, device="cuda"))

try:
    run(x, grad_y)
    # Equal values hide a stray read, so it runs again on others.
    torch.manual_seed(0)
    grad_y.data.uniform_(1, 9)
    got = run(x, grad_y)
finally:
    torch.cuda.synchronize()
want = run(on_cpu(x[262128:262144, 240:256]), on_cpu(grad_y[262128:262144, 240:256]))
torch.testing.assert_close(
    got[1][262128:262144, 240:256].cpu().double(),
    want[1].double(),
    rtol=0.1,
    atol=0.1,
    equal_nan=True,
)
want = run(on_cpu(x[0:16, 0:16]), on_cpu(grad_y[0:16, 0:16]))
torch.testing.assert_close(
    got[1][0:16, 0:16].cpu().double(), want[1].double(), rtol=0.1, atol=0.1, equal_nan=True
)
want = run(on_cpu(x[254192:254208, 54:70]), on_cpu(grad_y[254192:254208, 54:70]))
torch.testing.assert_close(
    got[1][254192:254208, 54:70].cpu().double(),
    want[1].double(),
    rtol=0.1,
    atol=0.1,
    equal_nan=True,
)
want = run(on_cpu(x[192182:192198, 192:208]), on_cpu(grad_y[192182:192198, 192:208]))
torch.testing.assert_close(
    got[1][192182:192198, 192:208].cpu().double(),
    want[1].double(),
    rtol=0.1,
    atol=0.1,
    equal_nan=True,
)
