# torch/max_pool3d: an illegal memory access, in the forward pass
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
    kernel_d=1,
    kernel_h=1,
    kernel_w=1,
    stride_d=4,
    stride_h=4,
    stride_w=1,
    padding_d=0,
    padding_h=0,
    padding_w=0,
    ceil_mode=0,
    dilation_d=1,
    dilation_h=1,
    dilation_w=1,
):
    y = F.max_pool3d(
        x,
        [kernel_d, kernel_h, kernel_w],
        [stride_d, stride_h, stride_w],
        [padding_d, padding_h, padding_w],
        [dilation_d, dilation_h, dilation_w],
        bool(ceil_mode),
    )
    return [y]


x = apart(
    torch.full([1, 1, 154866609, 8, 3], 1.0, dtype=torch.float16, device="cuda")
).requires_grad_()

try:
    run(x)
    # Equal values hide a stray read, so it runs again on others.
    torch.manual_seed(0)
    x.data.uniform_(1, 9)
    got = run(x)
finally:
    torch.cuda.synchronize()
want = run(on_cpu(x[:, :, 154866016:154866609]))
torch.testing.assert_close(
    got[0][:, :, 38716504:38716653][:, :, 2:149].cpu().double(),
    want[0][:, :, 2:149].double(),
    rtol=0.1,
    atol=0.1,
    equal_nan=True,
)
want = run(on_cpu(x[:, :, 0:590]))
torch.testing.assert_close(
    got[0][:, :, 0:148][:, :, 0:146].cpu().double(),
    want[0][:, :, 0:146].double(),
    rtol=0.1,
    atol=0.1,
    equal_nan=True,
)
want = run(on_cpu(x[:, :, 89478188:89478780]))
torch.testing.assert_close(
    got[0][:, :, 22369547:22369695][:, :, 2:146].cpu().double(),
    want[0][:, :, 2:146].double(),
    rtol=0.1,
    atol=0.1,
    equal_nan=True,
)
want = run(on_cpu(x[:, :, 126006020:126006611]))
torch.testing.assert_close(
    got[0][:, :, 31501505:31501653][:, :, 2:146].cpu().double(),
    want[0][:, :, 2:146].double(),
    rtol=0.1,
    atol=0.1,
    equal_nan=True,
)
