# torch/embedding_bag: an illegal memory access, in the backward pass
# Found by warpfuzz (PyTorch 2.11.0+cu130, NVIDIA H100 80GB HBM3). If it passes, run it under: PYTORCH_NO_CUDA_MEMORY_CACHING=1 compute-sanitizer --error-exitcode 1 python
__import__("os").environ["PYTORCH_CUDA_ALLOC_CONF"] = "expandable_segments:True"; import torch; import torch.nn.functional as F
def apart(t, spacer=torch.empty(1, device="cuda")): return torch.cuda.synchronize() or torch.cuda.set_stream(torch.cuda.Stream()) or t  # Each stream's tensors lie far from the rest, so a stray access faults.
def mix(z):
    for shift, factor in [(30, -4658895280553007687), (27, -7723592293110705685), (31, 1)]:
        z = (z ^ (z >> shift & (1 << 64 - shift) - 1)) * factor
    return z
def make(shape, strides, offset, span, dtype, value):
    flat = torch.empty(offset + span, dtype=dtype, device="cuda")
    for at in range(0, span, 2**26):
        flat[offset + at :][: 2**26] = value(torch.arange(at, min(at + 2**26, span), device="cuda"))
    return flat.as_strided(shape, strides, offset)
def run(table, index, grad_y, mode=2, reference=False):
    y = F.embedding_bag(index, table, mode=['sum', 'mean', 'max'][mode])
    return [y, *torch.autograd.grad([y], [table], [grad_y])]
table, index, grad_y = apart(make([163392, 16384], [16384, 1], 0, 2677014528, torch.float16, lambda i: (-2 + (mix(i * -7046029254386353131 + -3634737040297497685) >> 40).float() / 2**23) * 2.0**0)).requires_grad_(), apart(torch.tensor([163391, 163391, 163391, 163391, 163391, 163391, 163391, 163391, 163391, 163391], dtype=torch.int32, device="cuda").reshape([5, 2])), apart(make([5, 16384], [16384, 1], 0, 81920, torch.float16, lambda i: (0 + (mix(i * -7046029254386353131 + 8269526772841665696) >> 40).float() / 2**23) * 2.0**0))
try:
    got = run(table, index, grad_y)
finally: torch.cuda.synchronize()
want = run(*(t.clone(memory_format=torch.contiguous_format) for t in [table[0:163392, 16383:16384, ...].cpu().double(), index.cpu(), grad_y[0:5, 16383:16384, ...].cpu().double()]), reference=True)
torch.testing.assert_close(got[1][0:163392, 16383:16384, ...][0:163392, 0:1, ...].cpu().double(), want[1][0:163392, 0:1, ...].double(), rtol=0.1, atol=0.1, equal_nan=True)
