# torch/multilabel_margin_loss: `grad_x`[2, 120] is 0.0, expected -0.75486381 within 3.5e-2
# Found by warpfuzz (PyTorch 2.11.0+cu130, NVIDIA H100 80GB HBM3).
import torch
import torch.nn.functional as F
def mix(z):
    for shift, factor in [(30, -4658895280553007687), (27, -7723592293110705685), (31, 1)]:
        z = (z ^ (z >> shift & (1 << 64 - shift) - 1)) * factor
    return z
def make(shape, strides, offset, span, dtype, value):
    flat = torch.empty(offset + span, dtype=dtype, device="cuda")
    for at in range(0, span, 2**26):
        flat[offset + at :][: 2**26] = value(torch.arange(at, min(at + 2**26, span), device="cuda"))
    return flat.as_strided(shape, strides, offset)
def run(x, target, grad_y, classes=257, reference=False):
    y = F.multilabel_margin_loss(x, F.pad(target[:, None], [0, classes - 1], value=-1), reduction='none')
    return [y, *torch.autograd.grad([y], [x], [grad_y])]
x = make([5, 257], [257, 1], 0, 1285, torch.float32, lambda i: -100 + ((mix(i * -7046029254386353131 + -2866217732619988551) >> 11 & 2**53 - 1).double() * (201 / 2**53)).long()).requires_grad_()
target = torch.tensor([174, 160, 120, 9, 193], dtype=torch.int64, device="cuda").reshape([5])
grad_y = torch.tensor([6.0, 2.0, 2.0, 7.0, 9.0], dtype=torch.float32, device="cuda").reshape([5])
for _ in range(5000):  # It does not fail every time.
    got = run(x, target, grad_y)
    torch.cuda.synchronize()
    want = run(*(t.clone(memory_format=torch.contiguous_format) for t in [x.cpu().double(), target.cpu(), grad_y.cpu().double()]), reference=True)
    torch.testing.assert_close(got[1][2, 120, ...].item(), want[1][2, 120, ...].item(), rtol=0, atol=3.51e-2, equal_nan=True)  # grad_x
