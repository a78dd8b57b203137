# torch/avg_pool3d: an illegal memory access, in the backward pass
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
    grad_y,
    kernel_d=1,
    kernel_h=1,
    kernel_w=4,
    stride_d=1,
    stride_h=1,
    stride_w=2,
    padding_d=0,
    padding_h=0,
    padding_w=0,
    ceil_mode=0,
    count_include_pad=0,
):
    y = F.avg_pool3d(
        x,
        [kernel_d, kernel_h, kernel_w],
        [stride_d, stride_h, stride_w],
        [padding_d, padding_h, padding_w],
        bool(ceil_mode),
        bool(count_include_pad),
    )
    return [y, *torch.autograd.grad([y], [x], [grad_y])]


x = apart(
    torch.full([2, 4, 5, 5, 13421772], 1.0, dtype=torch.bfloat16, device="cuda")
).requires_grad_()
grad_y = apart(torch.full([2, 4, 5, 5, 6710885], 1.0, dtype=torch.bfloat16, device="cuda"))

try:
    run(x, grad_y)
    # Equal values hide a stray read, so it runs again on others.
    torch.manual_seed(0)
    x.data.uniform_(1, 9)
    grad_y.data.uniform_(1, 9)
    got = run(x, grad_y)
finally:
    torch.cuda.synchronize()
want = run(on_cpu(x[:, :, :, :, 13421720:13421772]), on_cpu(grad_y[:, :, :, :, 6710860:6710885]))
torch.testing.assert_close(
    got[1][:, :, :, :, 13421720:13421772][:, :, :, :, 6:52].cpu().double(),
    want[1][:, :, :, :, 6:52].double(),
    rtol=0.1,
    atol=0.1,
    equal_nan=True,
)
want = run(on_cpu(x[:, :, :, :, 0:51]), on_cpu(grad_y[:, :, :, :, 0:24]))
torch.testing.assert_close(
    got[1][:, :, :, :, 0:51][:, :, :, :, 0:45].cpu().double(),
    want[1][:, :, :, :, 0:45].double(),
    rtol=0.1,
    atol=0.1,
    equal_nan=True,
)
want = run(on_cpu(x[:, :, :, :, 102:154]), on_cpu(grad_y[:, :, :, :, 51:76]))
torch.testing.assert_close(
    got[1][:, :, :, :, 102:154][:, :, :, :, 6:46].cpu().double(),
    want[1][:, :, :, :, 6:46].double(),
    rtol=0.1,
    atol=0.1,
    equal_nan=True,
)
want = run(on_cpu(x[:, :, :, :, 5419640:5419691]), on_cpu(grad_y[:, :, :, :, 2709820:2709844]))
torch.testing.assert_close(
    got[1][:, :, :, :, 5419640:5419691][:, :, :, :, 6:45].cpu().double(),
    want[1][:, :, :, :, 6:45].double(),
    rtol=0.1,
    atol=0.1,
    equal_nan=True,
)
