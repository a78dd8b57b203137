# torch/adaptive_max_pool2d: an illegal memory access, in the backward pass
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
def run(x, grad_y, out_h=1, out_w=2, reference=False):
    y = F.adaptive_max_pool2d(x, [out_h, out_w])
    return [y, *torch.autograd.grad([y], [x], [grad_y])]
x, grad_y = apart(make([262144, 256, 33, 1], [8448, 33, 1, 1], 0, 2214592512, torch.float32, lambda i: 1 + ((mix(i * -7046029254386353131 + -7046029254386353131) >> 11 & 2**53 - 1).double() * (9 / 2**53)).long())).requires_grad_(), apart(torch.full([262144, 256, 1, 2], 1.0, dtype=torch.float32, device="cuda"))
try:
    run(x, grad_y), torch.manual_seed(0), grad_y.data.uniform_(1, 9)  # Equal values hide a stray read, so it runs again on others.
    got = run(x, grad_y)
finally: torch.cuda.synchronize()
want = run(*(t.clone(memory_format=torch.contiguous_format) for t in [x[262128:262144, 240:256, 0:33, 0:1, ...].cpu().double(), grad_y[262128:262144, 240:256, 0:1, 0:2, ...].cpu().double()]), reference=True)
torch.testing.assert_close(got[1][262128:262144, 240:256, 0:33, 0:1, ...][0:16, 0:16, 0:33, 0:1, ...].cpu().double(), want[1][0:16, 0:16, 0:33, 0:1, ...].double(), rtol=0.1, atol=0.1, equal_nan=True)
