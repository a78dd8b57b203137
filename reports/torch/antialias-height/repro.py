# torch/antialias2d: `y`[0, 0, 524280, 0] was never written
# Found by warpfuzz (PyTorch 2.11.0+cu130, NVIDIA H100 80GB HBM3).

import torch
import torch.nn.functional as F


def run(
    x, size_h=1, size_w=1, out_h=526335, out_w=2, align_corners=0, cubic=0, dtype=torch.float32
):
    y = F.interpolate(
        x if x.is_cuda or x.dtype != torch.float32 else x + 2**-24 * (
            size_h * (x - x.roll(1, 2)) + size_w * (x - x.roll(1, 3))
        ),
        [out_h, out_w],
        mode=['bilinear', 'bicubic'][cubic],
        align_corners=bool(align_corners),
        antialias=True,
    )
    return [y]


x = torch.full([1, 1, 1, 1], 1.0, dtype=torch.float32, device="cuda").requires_grad_()

# The caching allocator then hands out memory that holds NaN.
torch.full([4211708], 255, dtype=torch.uint8, device="cuda")
got = run(x)
torch.cuda.synchronize()
assert not got[0].isnan().any(), "y was not all written"
