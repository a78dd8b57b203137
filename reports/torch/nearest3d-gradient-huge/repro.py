# torch/nearest_exact3d: `grad_x`[0, 0, 0, 1, 0] was never written
# Found by warpfuzz (PyTorch 2.11.0+cu130, NVIDIA H100 80GB HBM3).

import torch
import torch.nn.functional as F


def run(
    x,
    grad_y,
    size_d=1,
    size_h=4097,
    size_w=1048576,
    out_d=1,
    out_h=1,
    out_w=1,
    dtype=torch.bfloat16,
):
    y = F.interpolate(
        x, [out_d, out_h, out_w], mode='nearest-exact'
    ) if x.dtype != torch.float64 else x[
        (
            ...,
            *torch.meshgrid(
                [
                    ((torch.arange(out_d) + 0.5) * (size_d / out_d)).long(),
                    ((torch.arange(out_h) + 0.5) * (size_h / out_h)).long(),
                    ((torch.arange(out_w) + 0.5) * (size_w / out_w)).long(),
                ],
                indexing='ij',
            ),
        )
    ]
    return [y, *torch.autograd.grad([y], [x], [grad_y])]


x = torch.full([1, 1, 1, 4097, 1048576], 1.0, dtype=torch.bfloat16, device="cuda").requires_grad_()
grad_y = torch.full([1, 1, 1, 1, 1], 1.0, dtype=torch.bfloat16, device="cuda")

# The caching allocator then hands out memory that holds NaN.
torch.full([8592032770], 255, dtype=torch.uint8, device="cuda")
got = run(x, grad_y)
torch.cuda.synchronize()
assert not got[1].isnan().any(), "grad_x was not all written"
