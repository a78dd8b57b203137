# torch/linspace: `y`[4294967296] was never written
# Found by warpfuzz (PyTorch 2.11.0+cu130, NVIDIA H100 80GB HBM3).

import torch


def run(count=4294967297, count_first=0, device="cuda", dtype=torch.float64):
    y = torch.linspace(count_first, count_first + count - 1, count, dtype=dtype, device=device)
    return [y]



# The caching allocator then hands out memory that holds NaN.
torch.full([34359738888], 255, dtype=torch.uint8, device="cuda")
got = run()
torch.cuda.synchronize()
want = run(count=32768, count_first=4294934529, device="cpu", dtype=torch.float64)
torch.testing.assert_close(
    got[0][4294967296].item(), want[0][32767].item(), rtol=0, atol=5.08e-4, equal_nan=True
)
