# torch/nll_loss2d: an illegal memory access, in the forward pass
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
def run(x, weight, target, grad_y, reference=False):
    y = F.nll_loss(x, target, weight, reduction='none')
    return [y, *torch.autograd.grad([y], [x], [grad_y])]
x, weight, target, grad_y = apart(torch.full([1, 1, 2147483649, 1], 1.0, dtype=torch.bfloat16, device="cuda")).requires_grad_(), apart(torch.full([1], 1.0, dtype=torch.bfloat16, device="cuda")), apart(make([1, 2147483649, 1], [1, 0, 1], 0, 1, torch.int64, lambda i: 0 + ((mix(i * -7046029254386353131 + -3420644022556329874) >> 11 & 2**53 - 1).double() * (1 / 2**53)).long())), apart(make([1, 2147483649, 1], [1, 0, 1], 0, 1, torch.bfloat16, lambda i: torch.tensor([1.0], dtype=torch.bfloat16, device="cuda")[i % 1]))
try:
    run(x, weight, target, grad_y), torch.manual_seed(0), x.data.uniform_(1, 9)  # Equal values hide a stray read, so it runs again on others.
    got = run(x, weight, target, grad_y)
finally: torch.cuda.synchronize()
want = run(*(t.clone(memory_format=torch.contiguous_format) for t in [x[0:1, 0:1, 2147479553:2147483649, 0:1, ...].cpu().double(), weight.cpu().double(), target[0:1, 2147479553:2147483649, 0:1, ...].cpu(), grad_y[0:1, 2147479553:2147483649, 0:1, ...].cpu().double()]), reference=True)
torch.testing.assert_close(got[0][0:1, 2147479553:2147483649, 0:1, ...][0:1, 0:4096, 0:1, ...].cpu().double(), want[0][0:1, 0:4096, 0:1, ...].double(), rtol=0.1, atol=0.1, equal_nan=True)
