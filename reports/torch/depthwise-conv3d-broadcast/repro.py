# torch/depthwise_conv3d_native: `y`[0, 1, 0, 0, 0] is NaN, expected 2.0 within 6.4e-5
# Found by warpfuzz (PyTorch 2.11.0+cu130, NVIDIA H100 80GB HBM3).
# If it passes, run it under:
#   PYTORCH_NO_CUDA_MEMORY_CACHING=1 compute-sanitizer --error-exitcode 1 python

import torch
import torch.nn.functional as F


def on_cpu(tensor):
    """A contiguous copy, since the CPU's kernels have bugs of their own in other layouts."""
    dtype = torch.float64 if tensor.is_floating_point() else tensor.dtype
    return tensor.to("cpu", dtype).clone(memory_format=torch.contiguous_format)


def run(
    x,
    weight,
    bias,
    groups=2,
    stride_d=1,
    stride_h=1,
    stride_w=1,
    dilation_d=1,
    dilation_h=1,
    dilation_w=1,
    padding_d=0,
    padding_h=0,
    padding_w=1,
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


x = torch.tensor(
    [1.0, 1.0], dtype=torch.float32, device="cuda"
).as_strided([1, 2, 1, 1, 1], [2, 1, 1, 1, 0]).requires_grad_()
weight = torch.full([2, 1, 1, 1, 2], 1.0, dtype=torch.float32, device="cuda").requires_grad_()
bias = torch.full([2], 1.0, dtype=torch.float32, device="cuda").requires_grad_()

torch.backends.cudnn.allow_tf32 = False
got = run(x, weight, bias)
torch.cuda.synchronize()
want = run(on_cpu(x), on_cpu(weight), on_cpu(bias), reference=True)
torch.testing.assert_close(
    got[0][0, 1, 0, 0, 0].item(),
    want[0][0, 1, 0, 0, 0].item(),
    rtol=0,
    atol=6.39e-5,
    equal_nan=True,
)
