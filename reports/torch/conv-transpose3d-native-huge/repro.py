# torch/conv_transpose3d_native: an illegal memory access, in the forward pass
# Found by warpfuzz (PyTorch 2.11.0+cu130, NVIDIA H100 80GB HBM3). If it passes, run it under: PYTORCH_NO_CUDA_MEMORY_CACHING=1 compute-sanitizer --error-exitcode 1 python
__import__("os").environ["PYTORCH_CUDA_ALLOC_CONF"] = "expandable_segments:True"
import torch
import torch.nn.functional as F
def apart(t, spacer=torch.empty(1, device="cuda")): return torch.cuda.synchronize() or torch.cuda.set_stream(torch.cuda.Stream()) or t  # Each stream's tensors lie far from the rest, so a stray access faults.
def run(x, weight, bias, grad_y, groups=1, stride_d=1, stride_h=1, stride_w=1, dilation_d=1, dilation_h=1, dilation_w=1, padding_d=0, padding_h=0, padding_w=0, output_padding_d=0, output_padding_h=0, output_padding_w=0, reference=False):
    with torch.enable_grad() if reference else torch.backends.cudnn.flags(enabled=False):
        y = F.conv_transpose3d(x, weight, bias, [stride_d, stride_h, stride_w], [padding_d, padding_h, padding_w], [output_padding_d, output_padding_h, output_padding_w], groups, [dilation_d, dilation_h, dilation_w])
        return [y, *torch.autograd.grad([y], [x, weight, bias], [grad_y])]
x = apart(torch.full([1, 1, 1, 1, 5074876], 1.0, dtype=torch.float16, device="cuda")).requires_grad_()
weight = apart(torch.full([1, 436, 1, 1, 1], 1.0, dtype=torch.float16, device="cuda")).requires_grad_()
bias = apart(torch.full([436], 1.0, dtype=torch.float16, device="cuda")).requires_grad_()
grad_y = apart(torch.full([1, 436, 1, 1, 5074876], 1.0, dtype=torch.float16, device="cuda"))
try:
    run(x, weight, bias, grad_y), torch.manual_seed(0), x.data.uniform_(1, 9), grad_y.data.uniform_(1, 9)  # Equal values hide a stray read, so it runs again on others.
    got = run(x, weight, bias, grad_y)
finally: torch.cuda.synchronize()
want = run(*(t.clone(memory_format=torch.contiguous_format) for t in [x[0:1, 0:1, 0:1, 0:1, 5074868:5074876, ...].cpu().double(), weight.cpu().double(), bias.cpu().double(), grad_y[0:1, 0:436, 0:1, 0:1, 5074868:5074876, ...].cpu().double()]), reference=True)
torch.testing.assert_close(got[0][0:1, 0:436, 0:1, 0:1, 5074868:5074876, ...][0:1, 0:436, 0:1, 0:1, 2:8, ...].cpu().double(), want[0][0:1, 0:436, 0:1, 0:1, 2:8, ...].double(), rtol=0.1, atol=0.1, equal_nan=True)
want = run(*(t.clone(memory_format=torch.contiguous_format) for t in [x[0:1, 0:1, 0:1, 0:1, 0:8, ...].cpu().double(), weight.cpu().double(), bias.cpu().double(), grad_y[0:1, 0:436, 0:1, 0:1, 0:8, ...].cpu().double()]), reference=True)
torch.testing.assert_close(got[0][0:1, 0:436, 0:1, 0:1, 0:8, ...][0:1, 0:436, 0:1, 0:1, 0:6, ...].cpu().double(), want[0][0:1, 0:436, 0:1, 0:1, 0:6, ...].double(), rtol=0.1, atol=0.1, equal_nan=True)
want = run(*(t.clone(memory_format=torch.contiguous_format) for t in [x[0:1, 0:1, 0:1, 0:1, 811096:811104, ...].cpu().double(), weight.cpu().double(), bias.cpu().double(), grad_y[0:1, 0:436, 0:1, 0:1, 811096:811104, ...].cpu().double()]), reference=True)
torch.testing.assert_close(got[0][0:1, 0:436, 0:1, 0:1, 811096:811104, ...][0:1, 0:436, 0:1, 0:1, 2:6, ...].cpu().double(), want[0][0:1, 0:436, 0:1, 0:1, 2:6, ...].double(), rtol=0.1, atol=0.1, equal_nan=True)
