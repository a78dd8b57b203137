# torch/bilinear2d: a launch was rejected (CUDA error: invalid argument), in the forward pass
# Found by warpfuzz (PyTorch 2.11.0+cu130, NVIDIA H200).

import torch
import torch.nn.functional as F


def run(x, out_h=2049, out_w=1048064, align_corners=0):
    y = F.interpolate(x, [out_h, out_w], mode='bilinear', align_corners=bool(align_corners))
    return [y]


x = torch.full([1, 1, 1, 1], 1.0, dtype=torch.float32, device="cuda").requires_grad_()

run(x)
torch.cuda.synchronize()
