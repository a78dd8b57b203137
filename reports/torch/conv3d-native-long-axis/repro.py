# torch/conv3d_native: `y` is f32 [1, 1, 1, 1, 1], and the op gives f32 [1, 1, 1, 1, 4294967297]
# Found by warpfuzz (PyTorch 2.11.0+cu130, NVIDIA H200).
# If it passes, run it under:
#   PYTORCH_NO_CUDA_MEMORY_CACHING=1 compute-sanitizer --error-exitcode 1 python

import torch
import torch.nn.functional as F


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


x = torch.full([1, 1, 1, 1, 4294967297], 1.0, dtype=torch.float32, device="cuda").requires_grad_()
weight = torch.full([1, 1, 1, 1, 1], 1.0, dtype=torch.float32, device="cuda").requires_grad_()
bias = torch.full([1], 1.0, dtype=torch.float32, device="cuda").requires_grad_()

torch.backends.cudnn.allow_tf32 = False
got = run(x, weight, bias)
torch.cuda.synchronize()
assert torch.is_tensor(got[0]), "y is no tensor"
assert (list(got[0].shape), got[0].dtype) == ([1, 1, 1, 1, 4294967297], torch.float32)
