# torch/conv1d_native: `y` is bf16 [1, 1, 1], and the op gives bf16 [1, 1, 4294967297]
# Found by warpfuzz (PyTorch 2.11.0+cu130, NVIDIA H100 80GB HBM3).
# If it passes, run it under:
#   PYTORCH_NO_CUDA_MEMORY_CACHING=1 compute-sanitizer --error-exitcode 1 python

import torch
import torch.nn.functional as F


def run(x, weight, bias, groups=1, stride_w=1, dilation_w=2147483647, padding_w=0, reference=False):
    if reference:
        y = F.conv1d(x, weight, bias, [stride_w], [padding_w], [dilation_w], groups)
        return [y]
    with torch.backends.cudnn.flags(enabled=False):
        y = F.conv1d(x, weight, bias, [stride_w], [padding_w], [dilation_w], groups)
        return [y]


x = torch.tensor(
    [-31.0], dtype=torch.bfloat16, device="cuda"
).as_strided([1, 1, 4294967297], [1, 1, 0]).requires_grad_()
weight = torch.tensor(
    [2.0], dtype=torch.bfloat16, device="cuda"
).as_strided([1, 1, 1], [1, 1, 0]).requires_grad_()
bias = torch.tensor(
    [90.0], dtype=torch.bfloat16, device="cuda"
).as_strided([1], [0]).requires_grad_()

got = run(x, weight, bias)
torch.cuda.synchronize()
assert torch.is_tensor(got[0]), "y is no tensor"
assert (list(got[0].shape), got[0].dtype) == ([1, 1, 4294967297], torch.bfloat16)
