"""`warpfuzz run` on a GPU: each program hides one fault among the ops of a training loop."""

import json
import sys
import time

import pytest
import torch
from jobs import Job

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")

TRAINING = """
import pathlib, time
import torch
import torch.nn.functional as F
from torch import nn

def ones(*shape, dtype=None):
    return torch.ones(shape, dtype=dtype, device="cuda", requires_grad=True)

def train(extra, at=20):
    torch.manual_seed(0)
    net = nn.Sequential(nn.Embedding(50, 16), nn.Linear(16, 16), nn.GELU(), nn.LayerNorm(16), nn.Linear(16, 5)).cuda()
    optimizer = torch.optim.Adam(net.parameters())
    for step in range(at + 10):
        tokens, labels = torch.randint(50, (8, 6), device="cuda"), torch.randint(5, (8,), device="cuda")
        pathlib.Path("last-step").touch()
        more = extra(tokens) if step == at else None
        loss = F.cross_entropy(net(tokens).mean(1), labels) + (0 if more is None else more.float().sum())
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    print(loss.item())
"""
SANITIZER = ["env", "PYTORCH_NO_CUDA_MEMORY_CACHING=1", "compute-sanitizer", "--error-exitcode", "1"]

# From reports/torch: the op, and a line that meets its defect.
DEFECTS = {
    "aten._upsample_bilinear2d_aa": "F.interpolate(ones(0, 3, 8, 8), [4, 4], mode='bilinear', antialias=True)",
    "aten.embedding_dense_backward": "F.embedding(tokens % 2, ones(2, 0), 0, scale_grad_by_freq=True)",
    "aten.fractional_max_pool2d": "F.fractional_max_pool2d(ones(1, 70000, 4, 4), 2, [2, 2])",
    "aten.native_group_norm_backward": "F.group_norm(ones(2, 70000, 3), 70000, ones(70000), ones(70000))",
    "aten.multi_margin_loss": "F.multi_margin_loss(ones(65600, 32769), tokens[0, :1].repeat(65600), reduction='none')",
    "aten.adaptive_max_pool2d_backward": "F.adaptive_max_pool2d(ones(262144, 256, 33, 1, dtype=torch.half), [1, 2])",
}


@pytest.fixture
def job(tmp_path):
    return Job(tmp_path, "cuda")


def blamed(job, *parts, **options):
    finding = job.finding(TRAINING, *parts, **options)
    print(f"named {time.time() - (job.folder / 'last-step').stat().st_mtime:.1f} s after the last step began")
    return finding, finding["program"]["op"], job.line(finding["program"])


@pytest.mark.skipif(not torch.__version__.startswith("2.11."), reason="needs the defects of PyTorch 2.11")
@pytest.mark.parametrize("op", DEFECTS)
def test_a_defect_of_a_stock_op_is_named_with_its_line(job, op):
    finding, *named = blamed(job, f"def extra(tokens):\n    return {DEFECTS[op]}\ntrain(extra)")
    assert named == [op, f"return {DEFECTS[op]}"] and finding["program"]["backward"] == op.endswith("backward")
    assert "CUDA" in job.script_says(finding)


def test_a_bad_index_at_step_300_is_shown_with_its_position_its_value_and_its_limit(job):
    finding, op, line = blamed(job, "def extra(tokens):\n    tokens[2, 3] = 50\ntrain(extra, 300)")
    assert "[2, 3] is 50, and must be below 50" in finding["message"]
    assert op == "aten.embedding" and "net(tokens)" in line
    assert "device-side assert" in job.script_says(finding)


def test_a_triton_kernel_is_named(job):
    main = """
    import triton
    import triton.language as tl

    @triton.jit
    def clear(x, step, BLOCK: tl.constexpr):
        tl.store(x + tl.arange(0, BLOCK) * step, 0.0)

    def extra(tokens):
        clear[(1,)](torch.ones(4, device="cuda"), 1 << 29, BLOCK=4)

    train(extra)
    """
    finding, op, line = blamed(job, main)
    assert op == "clear" and line.startswith("clear[(1,)]")
    # The address may also fall into the range of shared memory, which is another error.
    assert "CUDA error" in job.script_says(finding)


@pytest.mark.slow
def test_a_function_of_an_extension_is_named(job):
    main = """
    from torch.utils.cpp_extension import load_inline

    source = '''
    #include <ATen/core/Tensor.h>
    __global__ void mark(float* x, int rows, int cols) { x[(rows - 1) * cols * cols] = 1; }
    void mark_last(at::Tensor x) { mark<<<1, 1>>>(x.data_ptr<float>(), x.size(0), x.size(1)); }
    '''
    declared = "#include <torch/csrc/utils/pybind.h>\\nvoid mark_last(at::Tensor x);"
    options = {"build_directory": ".", "no_implicit_headers": True, "with_pytorch_error_handling": False}
    extension = load_inline("marks", declared, source, functions=["mark_last"], **options)

    def extra(tokens):
        extension.mark_last(torch.ones(3, 30000, device="cuda"))

    train(extra)
    """
    finding, op, line = blamed(job, main)
    assert op == "marks.mark_last" and line.startswith("extension.mark_last")
    # The shrunk case overruns by one element, which PyTorch's allocator hides.
    assert "Invalid __global__ write" in job.script_says(finding, under=SANITIZER)


OVERRUN = """
import triton
import triton.language as tl

@triton.jit
def fill(x, BLOCK: tl.constexpr):
    tl.store(x + tl.arange(0, BLOCK), 1.0)

def extra(tokens):
    fill[(1,)](torch.empty(30, device="cuda"), BLOCK=32)
"""


def test_guards_stop_at_an_overrun_that_the_program_does_not_notice(job):
    assert job.run(TRAINING, OVERRUN, "train(extra)").returncode == 0
    finding, op, line = blamed(job, OVERRUN, "train(extra)", flags=["--guards"])
    assert (finding["kind"], op) == ("out-of-bounds", "fill") and line.startswith("fill[(1,)]")
    assert "Invalid __global__ write" in job.script_says(finding, under=SANITIZER)


def test_guards_check_a_test_suite_that_holds_many_buffers(job):
    suite = """
    def test_sound():
        train(lambda tokens: None, 0)

    def test_overrun():
        held = [torch.zeros(9, device="cuda") for _ in range(1000)]
        extra(held)
    """
    finding = job.finding(TRAINING, OVERRUN, suite, flags=["--guards"], arguments=["-m", "pytest", "train.py"])
    assert finding["program"]["op"] == "fill"
    ran = job.run(
        TRAINING, OVERRUN, suite, flags=["--guards", "--json"], arguments=["-m", "pytest", "train.py", "-ksound"]
    )
    assert ran.returncode == 0 and not json.loads(ran.stdout)["program"]["guards_lapsed"]


@pytest.mark.skipif(not torch.__version__.startswith("2.11."), reason="needs the defects of PyTorch 2.11")
def test_fuzz_finds_the_size_at_which_a_stock_op_fails(job):
    main = """
    import torch
    from torch import nn

    net = nn.Sequential(nn.Conv2d(3, 5, 3), nn.ReLU(), nn.FractionalMaxPool2d(2, 4)).cuda()
    net(torch.randn(2, 3, 11, 13, device="cuda")).sum().backward()
    """
    assert job.run(main).returncode == 0
    ran = job.run(main, flags=["--fuzz", "--json", "--time", "30s", "--max-memory", "512MiB"])
    print(ran.stderr, file=sys.stderr)
    document = json.loads(ran.stdout)
    limits = [each["stops_at"] for each in document["program"]["growth"] if each["op"] == "aten.fractional_max_pool2d"]
    assert 65536 in limits
    findings = [finding for defect in document["defects"] for finding in defect["findings"]]
    assert "CUDA error" in job.script_says(next(each for each in findings if "fractional" in each["program"]["op"]))
