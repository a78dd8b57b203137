# torch/log_softmax_last: it raised RuntimeError: potential_reg_cnt > 0 INTERNAL ASSERT FAILED at
# "/pytorch/aten/src/ATen/native/cuda/SoftMax.cu":1132, please report a bug to PyTorch.
# potential_reg_cnt for softmax with register should be greater than 0., in the forward pass
# Found by warpfuzz (PyTorch 2.11.0+cu130, NVIDIA H100 80GB HBM3).

import torch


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


def run(x):
    y = x.log_softmax(1)
    return [y]


x = make(
    [1, 2147673820],
    [2147673820, 1],
    1,
    torch.float16,
    lambda i: (
        0 + (mix(i * -7046029254386353131 + -6631737873225935850) >> 40).float() / 2**23
    ) * 2.0**-4,
).requires_grad_()

run(x)
torch.cuda.synchronize()
