# torch/fractional_max_pool2d: a launch was rejected (CUDA error: invalid argument), in the forward
# pass
# Found by warpfuzz (PyTorch 2.11.0+cu130, NVIDIA H100 80GB HBM3).

import torch
import torch.nn.functional as F


def run(x, batch=1, channels=65536, out_h=1, out_w=1, kernel_h=1, kernel_w=1):
    y = F.fractional_max_pool2d(
        x,
        [kernel_h, kernel_w],
        [out_h, out_w],
        _random_samples=x.new_full([batch, channels, 2], 0.4321),
    )
    return [y]


x = torch.full([1, 65536, 2, 2], 1.0, dtype=torch.float32, device="cuda").requires_grad_()

run(x)
torch.cuda.synchronize()
