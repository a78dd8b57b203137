# torch/adaptive_avg_pool1d: `y`[0, 0, 0] was never written
# Found by warpfuzz (PyTorch 2.11.0+cu130, NVIDIA H100 80GB HBM3).

import torch
import torch.nn.functional as F


def run(x, out_w=2147483648):
    y = F.adaptive_avg_pool1d(x, [out_w])
    return [y]


x = torch.full([1, 1, 1], 1.0, dtype=torch.float32, device="cuda").requires_grad_()

# The caching allocator then hands out memory that holds NaN.
torch.full([8589935620], 255, dtype=torch.uint8, device="cuda")
got = run(x)
torch.cuda.synchronize()
assert not got[0].isnan().any(), "y was not all written"
