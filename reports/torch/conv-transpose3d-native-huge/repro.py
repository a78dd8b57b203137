# torch/conv_transpose3d_native: an illegal memory access, in the forward pass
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


def on_cpu(tensor):
    """A contiguous copy, since the CPU's kernels have bugs of their own in other layouts."""
    dtype = torch.float64 if tensor.is_floating_point() else tensor.dtype
    return tensor.to("cpu", dtype).clone(memory_format=torch.contiguous_format)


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
    output_padding_d=0,
    output_padding_h=0,
    output_padding_w=0,
    reference=False,
):
    if reference:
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
    with torch.backends.cudnn.flags(enabled=False):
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


x = apart(
    torch.full([1, 1, 1, 1, 5074876], 1.0, dtype=torch.float16, device="cuda")
).requires_grad_()
weight = apart(
    torch.full([1, 436, 1, 1, 1], 1.0, dtype=torch.float16, device="cuda")
).requires_grad_()
bias = apart(torch.full([436], 1.0, dtype=torch.float16, device="cuda")).requires_grad_()

try:
    run(x, weight, bias)
    # Equal values hide a stray read, so it runs again on others.
    torch.manual_seed(0)
    x.data.uniform_(1, 9)
    got = run(x, weight, bias)
finally:
    torch.cuda.synchronize()
want = run(on_cpu(x[:, :, :, :, 5074868:5074876]), on_cpu(weight), on_cpu(bias), reference=True)
torch.testing.assert_close(
    got[0][:, :, :, :, 5074868:5074876][:, :, :, :, 2:8].cpu().double(),
    want[0][:, :, :, :, 2:8].double(),
    rtol=0.1,
    atol=0.1,
    equal_nan=True,
)
want = run(on_cpu(x[:, :, :, :, 0:8]), on_cpu(weight), on_cpu(bias), reference=True)
torch.testing.assert_close(
    got[0][:, :, :, :, 0:8][:, :, :, :, 0:6].cpu().double(),
    want[0][:, :, :, :, 0:6].double(),
    rtol=0.1,
    atol=0.1,
    equal_nan=True,
)
want = run(on_cpu(x[:, :, :, :, 811096:811104]), on_cpu(weight), on_cpu(bias), reference=True)
torch.testing.assert_close(
    got[0][:, :, :, :, 811096:811104][:, :, :, :, 2:6].cpu().double(),
    want[0][:, :, :, :, 2:6].double(),
    rtol=0.1,
    atol=0.1,
    equal_nan=True,
)
want = run(on_cpu(x[:, :, :, :, 5034939:5034947]), on_cpu(weight), on_cpu(bias), reference=True)
torch.testing.assert_close(
    got[0][:, :, :, :, 5034939:5034947][:, :, :, :, 2:6].cpu().double(),
    want[0][:, :, :, :, 2:6].double(),
    rtol=0.1,
    atol=0.1,
    equal_nan=True,
)
