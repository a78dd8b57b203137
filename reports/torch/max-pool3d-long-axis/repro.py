# torch/max_pool3d_special: `y` is f32 [1, 1, 1, 1, 2], and the op gives f32 [1, 1, 1, 1,
# 4294967298]
# Found by warpfuzz (PyTorch 2.11.0+cu130, NVIDIA H100 80GB HBM3).
# If it passes, run it under:
#   PYTORCH_NO_CUDA_MEMORY_CACHING=1 compute-sanitizer --error-exitcode 1 python

import torch
import torch.nn.functional as F


def run(
    x,
    kernel_d=1,
    kernel_h=1,
    kernel_w=1,
    stride_d=1,
    stride_h=1,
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


x = torch.tensor(
    [-6.0], dtype=torch.float32, device="cuda"
).as_strided([1, 1, 1, 1, 4294967298], [1, 1, 1, 1, 0])

got = run(x)
torch.cuda.synchronize()
assert torch.is_tensor(got[0]), "y is no tensor"
assert (list(got[0].shape), got[0].dtype) == ([1, 1, 1, 1, 4294967298], torch.float32)
