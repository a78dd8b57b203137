# torch/conv_transpose3d: out-of-bounds write of `y`, just past its end, in the forward pass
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
    groups=3,
    stride_d=1,
    stride_h=1,
    stride_w=1,
    dilation_d=1,
    dilation_h=1,
    dilation_w=1,
    padding_d=0,
    padding_h=0,
    padding_w=0,
    output_padding_d=0,
    output_padding_h=0,
    output_padding_w=0,
):
    y = F.conv_transpose3d(
        x,
        weight,
        bias,
        [stride_d, stride_h, stride_w],
        [padding_d, padding_h, padding_w],
        [output_padding_d, output_padding_h, output_padding_w],
        groups,
        [dilation_d, dilation_h, dilation_w],
    )
    return [y]


x = torch.full([1, 3, 1, 1, 1], 1.0, dtype=torch.bfloat16, device="cuda").requires_grad_()
weight = torch.full([3, 4, 1, 1, 1], 1.0, dtype=torch.bfloat16, device="cuda").requires_grad_()
bias = torch.full([12], 1.0, dtype=torch.bfloat16, device="cuda").requires_grad_()

got = run(x, weight, bias)
torch.cuda.synchronize()
want = run(on_cpu(x), on_cpu(weight), on_cpu(bias))
torch.testing.assert_close(
    got[0].cpu().double(), want[0].double(), rtol=0.1, atol=0.1, equal_nan=True
)
