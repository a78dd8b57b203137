# torch/prod: it raised RuntimeError: dim >= 0 && dim < ndim() && shape()[dim] >= 2 INTERNAL ASSERT
# FAILED at "/pytorch/aten/src/ATen/TensorIterator.cpp":1318, please report a bug to PyTorch.
# Found by warpfuzz (PyTorch 2.11.0+cu130, NVIDIA H100 80GB HBM3).

import torch


def run(x):
    y = x.prod(1)
    return [y]


x = torch.tensor(
    [0.0, 0.0], dtype=torch.float32, device="cuda"
).as_strided([1, 2147483648, 2], [2, 0, 1])

run(x)
torch.cuda.synchronize()
