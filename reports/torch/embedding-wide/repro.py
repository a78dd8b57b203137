# torch/embedding: an illegal memory access, in the backward pass
# Found by warpfuzz (PyTorch 2.11.0+cu130, NVIDIA H100 80GB HBM3). If it passes, run it under: PYTORCH_NO_CUDA_MEMORY_CACHING=1 compute-sanitizer --error-exitcode 1 python
__import__("os").environ["PYTORCH_CUDA_ALLOC_CONF"] = "expandable_segments:True"
import torch
import torch.nn.functional as F
def apart(t, spacer=torch.empty(1, device="cuda")): return torch.cuda.synchronize() or torch.cuda.set_stream(torch.cuda.Stream()) or t  # Each stream's tensors lie far from the rest, so a stray access faults.
def make(shape, strides, offset, span, dtype, value):
    flat = torch.empty(offset + span, dtype=dtype, device="cuda")
    for at in range(0, span, 2**26):
        flat[offset + at :][: 2**26] = value(torch.arange(at, min(at + 2**26, span), device="cuda"))
    return flat.as_strided(shape, strides, offset)
def run(table, index, grad_y, padding_index=1, by_frequency=0, reference=False):
    y = F.embedding(index, table, None if padding_index < 0 else padding_index, scale_grad_by_freq=bool(by_frequency))
    return [y, *torch.autograd.grad([y], [table], [grad_y])]
table = apart(make([2, 2147483649], [1, 0], 0, 2, torch.float16, lambda i: torch.tensor([1.0], dtype=torch.float16, device="cuda")[i % 1])).requires_grad_()
index = apart(torch.tensor([0], dtype=torch.int64, device="cuda").reshape([1]))
grad_y = apart(torch.full([1, 2147483649], 1.0, dtype=torch.float16, device="cuda"))
try:
    run(table, index, grad_y), torch.manual_seed(0), grad_y.data.uniform_(1, 9)  # Equal values hide a stray read, so it runs again on others.
    got = run(table, index, grad_y)
finally: torch.cuda.synchronize()
want = run(*(t.clone(memory_format=torch.contiguous_format) for t in [table[0:2, 2147479553:2147483649, ...].cpu().double(), index.cpu(), grad_y[0:1, 2147479553:2147483649, ...].cpu().double()]), reference=True)
torch.testing.assert_close(got[1][0:2, 2147479553:2147483649, ...][0:2, 0:4096, ...].cpu().double(), want[1][0:2, 0:4096, ...].double(), rtol=0.1, atol=0.1, equal_nan=True)
want = run(*(t.clone(memory_format=torch.contiguous_format) for t in [table[0:2, 0:4096, ...].cpu().double(), index.cpu(), grad_y[0:1, 0:4096, ...].cpu().double()]), reference=True)
torch.testing.assert_close(got[1][0:2, 0:4096, ...][0:2, 0:4096, ...].cpu().double(), want[1][0:2, 0:4096, ...].double(), rtol=0.1, atol=0.1, equal_nan=True)
