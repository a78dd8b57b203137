# torch/conv3d_native: `y` is f32 [1, 1, 961, 1, 1], and the op gives f32 [1, 1, 4294968257, 1, 1]
# Found by warpfuzz (PyTorch 2.11.0+cu130, NVIDIA H100 80GB HBM3).
# If it passes, run it under:
#   PYTORCH_NO_CUDA_MEMORY_CACHING=1 compute-sanitizer --error-exitcode 1 python

import torch
import torch.nn.functional as F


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
    padding_d=2147483647,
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


x = make(
    [1, 1, 963, 1, 1],
    [963, 0, 1, 1, 1],
    8,
    torch.float32,
    lambda i: (
        0 + (mix(i * -7046029254386353131 + 1821122794057336602) >> 40).float() / 2**23
    ) * 2.0**3,
).requires_grad_()
weight = torch.tensor(
    [1000.2982788085938], dtype=torch.float32, device="cuda"
).as_strided([1, 1, 1, 1, 1], [1, 1, 1, 1, 0]).requires_grad_()
bias = make(
    [1],
    [1],
    2,
    torch.float32,
    lambda i: (
        0 + (mix(i * -7046029254386353131 + -3427187039225394600) >> 40).float() / 2**23
    ) * 2.0**7,
).requires_grad_()

torch.backends.cudnn.allow_tf32 = False
got = run(x, weight, bias)
torch.cuda.synchronize()
assert torch.is_tensor(got[0]), "y is no tensor"
assert (list(got[0].shape), got[0].dtype) == ([1, 1, 4294968257, 1, 1], torch.float32)
