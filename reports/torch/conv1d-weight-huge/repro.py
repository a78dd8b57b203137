# torch/conv1d: an illegal memory access, in the backward pass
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
def run(x, weight, bias, grad_y, groups=444, stride_w=3, dilation_w=2, padding_w=1, reference=False):
    y = F.conv1d(x, weight, bias, [stride_w], [padding_w], [dilation_w], groups)
    return [y, *torch.autograd.grad([y], [x, weight, bias], [grad_y])]
x, weight, bias, grad_y = apart(torch.full([1, 309733068, 5], 0.0, dtype=torch.bfloat16, device="cuda")).requires_grad_(), apart(make([888, 697597, 4], [2790388, 4, 1], 0, 2477864544, torch.bfloat16, lambda i: -9 + ((mix(i * -7046029254386353131 + 6405114432204740799) >> 11 & 2**53 - 1).double() * (9 / 2**53)).long())).requires_grad_(), apart(make([888], [1], 0, 888, torch.bfloat16, lambda i: -3 + ((mix(i * -7046029254386353131 + 1081645738489588400) >> 11 & 2**53 - 1).double() * (7 / 2**53)).long())).requires_grad_(), apart(make([1, 888, 1], [888, 1, 1], 0, 888, torch.bfloat16, lambda i: 0 + ((mix(i * -7046029254386353131 + -928896005159951450) >> 11 & 2**53 - 1).double() * (2 / 2**53)).long()))
try:
    run(x, weight, bias, grad_y), torch.manual_seed(0), x.data.uniform_(1, 9)  # Equal values hide a stray read, so it runs again on others.
    got = run(x, weight, bias, grad_y)
finally: torch.cuda.synchronize()
