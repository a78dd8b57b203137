# torch/conv_transpose1d: an illegal memory access, in the forward pass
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


def run(x, weight, bias, groups=1812936, stride_w=4, dilation_w=3, padding_w=2, output_padding_w=3):
    y = F.conv_transpose1d(
        x, weight, bias, [stride_w], [padding_w], [output_padding_w], groups, [dilation_w]
    )
    return [y]


x = apart(torch.full([1, 14503488, 2], 1.0, dtype=torch.float16, device="cuda")).requires_grad_()
weight = apart(
    torch.full([14503488, 63, 3], 1.0, dtype=torch.float16, device="cuda")
).requires_grad_()
bias = apart(torch.full([114214968], 1.0, dtype=torch.float16, device="cuda")).requires_grad_()

try:
    run(x, weight, bias)
    # Equal values hide a stray read, so it runs again on others.
    torch.manual_seed(0)
    x.data.uniform_(1, 9)
    weight.data.uniform_(1, 9)
    bias.data.uniform_(1, 9)
    got = run(x, weight, bias)
finally:
    torch.cuda.synchronize()
want = run(
    on_cpu(x[:, 14503440:14503488]),
    on_cpu(weight[14503440:14503488]),
    on_cpu(bias[114214590:114214968]),
    groups=6,
)
torch.testing.assert_close(
    got[0][:, 114214590:114214968].cpu().double(),
    want[0].double(),
    rtol=0.1,
    atol=0.1,
    equal_nan=True,
)
want = run(on_cpu(x[:, 0:48]), on_cpu(weight[0:48]), on_cpu(bias[0:378]), groups=6)
torch.testing.assert_close(
    got[0][:, 0:378].cpu().double(), want[0].double(), rtol=0.1, atol=0.1, equal_nan=True
)
want = run(
    on_cpu(x[:, 11362320:11362368]),
    on_cpu(weight[11362320:11362368]),
    on_cpu(bias[89478270:89478648]),
    groups=6,
)
torch.testing.assert_close(
    got[0][:, 89478270:89478648].cpu().double(),
    want[0].double(),
    rtol=0.1,
    atol=0.1,
    equal_nan=True,
)
want = run(
    on_cpu(x[:, 6054576:6054624]),
    on_cpu(weight[6054576:6054624]),
    on_cpu(bias[47679786:47680164]),
    groups=6,
)
torch.testing.assert_close(
    got[0][:, 47679786:47680164].cpu().double(),
    want[0].double(),
    rtol=0.1,
    atol=0.1,
    equal_nan=True,
)
