# torch/conv_transpose1d: an illegal memory access, in the forward pass
# Found by warpfuzz (PyTorch 2.11.0+cu130, NVIDIA H100 80GB HBM3). If it passes, run it under: PYTORCH_NO_CUDA_MEMORY_CACHING=1 compute-sanitizer --error-exitcode 1 python
__import__("os").environ["PYTORCH_CUDA_ALLOC_CONF"] = "expandable_segments:True"
import torch
import torch.nn.functional as F
def apart(t, spacer=torch.empty(1, device="cuda")): return torch.cuda.synchronize() or torch.cuda.set_stream(torch.cuda.Stream()) or t  # Each stream's tensors lie far from the rest, so a stray access faults.
def run(x, weight, bias, grad_y, groups=1, stride_w=1, dilation_w=1, padding_w=0, output_padding_w=0, reference=False):
    y = F.conv_transpose1d(x, weight, bias, [stride_w], [padding_w], [output_padding_w], groups, [dilation_w])
    return [y, *torch.autograd.grad([y], [x, weight, bias], [grad_y])]
x = apart(torch.full([1, 1, 2219033719], 1.0, dtype=torch.bfloat16, device="cuda")).requires_grad_()
weight = apart(torch.full([1, 1, 1], 1.0, dtype=torch.bfloat16, device="cuda")).requires_grad_()
bias = apart(torch.full([1], 1.0, dtype=torch.bfloat16, device="cuda")).requires_grad_()
grad_y = apart(torch.full([1, 1, 2219033719], 1.0, dtype=torch.bfloat16, device="cuda"))
try:
    run(x, weight, bias, grad_y), torch.manual_seed(0), x.data.uniform_(1, 9), grad_y.data.uniform_(1, 9)  # Equal values hide a stray read, so it runs again on others.
    got = run(x, weight, bias, grad_y)
finally: torch.cuda.synchronize()
want = run(*(t.clone(memory_format=torch.contiguous_format) for t in [x[0:1, 0:1, 2219029487:2219033719, ...].cpu().double(), weight.cpu().double(), bias.cpu().double(), grad_y[0:1, 0:1, 2219029487:2219033719, ...].cpu().double()]), reference=True)
torch.testing.assert_close(got[0][0:1, 0:1, 2219029487:2219033719, ...][0:1, 0:1, 2:4232, ...].cpu().double(), want[0][0:1, 0:1, 2:4232, ...].double(), rtol=0.1, atol=0.1, equal_nan=True)
want = run(*(t.clone(memory_format=torch.contiguous_format) for t in [x[0:1, 0:1, 0:4232, ...].cpu().double(), weight.cpu().double(), bias.cpu().double(), grad_y[0:1, 0:1, 0:4232, ...].cpu().double()]), reference=True)
torch.testing.assert_close(got[0][0:1, 0:1, 0:4232, ...][0:1, 0:1, 0:4230, ...].cpu().double(), want[0][0:1, 0:1, 0:4230, ...].double(), rtol=0.1, atol=0.1, equal_nan=True)
want = run(*(t.clone(memory_format=torch.contiguous_format) for t in [x[0:1, 0:1, 2147481532:2147485764, ...].cpu().double(), weight.cpu().double(), bias.cpu().double(), grad_y[0:1, 0:1, 2147481532:2147485764, ...].cpu().double()]), reference=True)
torch.testing.assert_close(got[0][0:1, 0:1, 2147481532:2147485764, ...][0:1, 0:1, 2:4230, ...].cpu().double(), want[0][0:1, 0:1, 2:4230, ...].double(), rtol=0.1, atol=0.1, equal_nan=True)
want = run(*(t.clone(memory_format=torch.contiguous_format) for t in [x[0:1, 0:1, 247961805:247966037, ...].cpu().double(), weight.cpu().double(), bias.cpu().double(), grad_y[0:1, 0:1, 247961805:247966037, ...].cpu().double()]), reference=True)
torch.testing.assert_close(got[0][0:1, 0:1, 247961805:247966037, ...][0:1, 0:1, 2:4230, ...].cpu().double(), want[0][0:1, 0:1, 2:4230, ...].double(), rtol=0.1, atol=0.1, equal_nan=True)
