# torch/embedding: a launch was rejected (CUDA error: invalid argument), in the backward pass
# Found by warpfuzz (PyTorch 2.11.0+cu130, NVIDIA H100 80GB HBM3).

import torch
import torch.nn.functional as F


def run(table, index, grad_y, padding_index=0, by_frequency=1):
    y = F.embedding(
        index,
        table,
        None if padding_index < 0 else padding_index,
        scale_grad_by_freq=bool(by_frequency),
    )
    return [y, *torch.autograd.grad([y], [table], [grad_y])]


table = torch.full([1, 1], 1.0, dtype=torch.float32, device="cuda").requires_grad_()
index = torch.full([0], 0, dtype=torch.int64, device="cuda")
grad_y = torch.full([0, 1], 0.0, dtype=torch.float32, device="cuda")

run(table, index, grad_y)
torch.cuda.synchronize()
