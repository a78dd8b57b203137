# torch/nearest1d: an illegal memory access, in the forward pass
# Found by warpfuzz (PyTorch 2.11.0+cu130, NVIDIA H100 80GB HBM3). If it passes, run it under: PYTORCH_NO_CUDA_MEMORY_CACHING=1 compute-sanitizer --error-exitcode 1 python
__import__("os").environ["PYTORCH_CUDA_ALLOC_CONF"] = "expandable_segments:True"
import torch
import torch.nn.functional as F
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
def run(x, grad_y, out_w=1, reference=False):
    y = F.interpolate(x, [out_w], mode='nearest')
    return [y, *torch.autograd.grad([y], [x], [grad_y])]
x = apart(torch.full([1, 2049, 1048576], 0.0, dtype=torch.float32, device="cuda")).requires_grad_()
grad_y = apart(make([1, 2049, 1], [2049, 1, 1], 0, 2049, torch.float32, lambda i: -9 + ((mix(i * -7046029254386353131 + 6407340033837851797) >> 11 & 2**53 - 1).double() * (9 / 2**53)).long()))
try:
    run(x, grad_y), torch.manual_seed(0), x.data.uniform_(1, 9)  # Equal values hide a stray read, so it runs again on others.
    got = run(x, grad_y)
finally: torch.cuda.synchronize()
