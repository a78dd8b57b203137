"""`warpfuzz.check` on sound functions and on planted bugs."""

import ctypes
import json
import os
import pickle
import signal

import pytest
import torch
import torch.nn.functional as F
import warpfuzz
from torch import nn
from torch.multiprocessing.reductions import StorageWeakRef


def finding(*args, **options):
    with pytest.raises(warpfuzz.Finding) as found:
        warpfuzz.check(*args, **options)
    return found.value


def drops_a_tail(gate, up):
    return F.silu(gate) * up * (torch.arange(gate.shape[-1]) < 96)


def test_a_finding_is_shrunk_saved_and_has_a_script(script_fails):
    found = finding(drops_a_tail, lambda gate, up: F.silu(gate) * up, (torch.randn(2, 64), torch.randn(2, 64)))
    assert (found.kind, found.dims) == ("mismatch", {"gate_0": 1, "gate_1": 97})
    assert isinstance(found, AssertionError) and "error[mismatch]" in str(found)
    assert str(pickle.loads(pickle.dumps(found))) == str(found)
    assert json.loads(found.file.read_text())["target"].endswith("::test_a_finding_is_shrunk_saved_and_has_a_script")
    assert script_fails(found)


def after_the_end(x):
    return ctypes.c_float.from_address(x.data_ptr() + 4 * x.numel()).value


@pytest.mark.parametrize("stray", [lambda value: 0 * value, lambda value: float(value > 1e35)], ids=["nan", "large"])
def test_a_script_has_the_poison_that_a_stray_read_met(script_fails, stray):
    found = finding(lambda x: x + stray(after_the_end(x)), lambda x: x + 0, (torch.randn(3),), layouts="contiguous")
    assert script_fails(found)


def test_a_script_has_as_many_threads_as_its_case(script_fails, monkeypatch):
    found = finding(lambda x: x + (torch.get_num_threads() == 1), lambda x: x + 0, (torch.randn(3),))
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    assert script_fails(found) and "fenced" not in found.file.with_suffix(".py").read_text()


class Square(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, factor):
        ctx.save_for_backward(x)
        ctx.factor = factor
        return x * x

    @staticmethod
    def backward(ctx, grad):
        return grad.mul_(ctx.factor) * ctx.saved_tensors[0], None


def test_gradients_are_checked_and_may_be_overwritten_if_declared(script_fails):
    x = torch.randn(5, requires_grad=True)
    reference = lambda x, factor: x * x
    assert 'mutates = ["grad_y"]' in str(finding(Square.apply, reference, (x, 2), layouts="contiguous"))
    warpfuzz.check(Square.apply, reference, (x, 2), mutates="grad_y")
    found = finding(Square.apply, reference, (x, 2.1), mutates="grad_y")
    assert "`grad_x`" in str(found) and script_fails(found)


def test_precision_may_be_declared_for_one_type():
    call = (lambda x: x * (1 + 2**-11), lambda x: x * 1, (torch.randn(5),))
    warpfuzz.check(*call, precision={torch.float32: ["tf32"]})
    assert "mismatch" in str(finding(*call, precision={"f16": ["tf32"]}))


def test_a_script_keeps_the_strides_of_what_is_overwritten(script_fails):
    def doubled(x):
        return x.mul_(2 if x.stride(0) < 2 else 3) + 0

    x = torch.randn(5, requires_grad=True)
    assert script_fails(finding(doubled, lambda x: 2 * x, (x,), mutates="x", layouts=["contiguous", "sliced"]))


def my_loss(logits, target, label_smoothing, reduction):
    logs = logits.sub_(logits.detach().amax(1, keepdim=True)).float().log_softmax(1)
    picked = logs.gather(1, target.clamp(min=0)[:, None])[:, 0]
    losses = -((1 - label_smoothing) * picked + label_smoothing * logs.mean(1)) * (target != -100)
    return (losses.sum() if reduction == "sum" else losses).to(logits.dtype)


def forgets_the_sentinel(logits, target, label_smoothing, reduction):
    return my_loss(logits, target.clamp(min=0), label_smoothing, reduction)


def test_declared_tensors_and_parameters(script_fails):
    logits = warpfuzz.tensor("rows", "classes", dtype=torch.bfloat16, requires_grad=True)
    target = warpfuzz.index("rows", below="classes", also=-100)
    kwargs = {"label_smoothing": warpfuzz.floats(0, 0.5), "reduction": warpfuzz.one_of("sum", "none")}
    assert warpfuzz.check(my_loss, F.cross_entropy, (logits, target), kwargs, mutates=["logits"]).passed > 25
    found = finding(forgets_the_sentinel, F.cross_entropy, (logits, target), kwargs, mutates=["logits"])
    assert "target = [-100]" in str(found) and script_fails(found)
    assert json.loads(found.file.read_text())["case"]["choices"] == {"label_smoothing": 0.0, "reduction": "sum"}


def test_a_failure_that_needs_a_choice_names_it(script_fails):
    def scaled(x, how, k):
        return x * k + (how is torch.float16 and k > 2)

    found = finding(
        scaled, lambda x, how, k: x * k, (torch.randn(3), warpfuzz.one_of(None, torch.float16), warpfuzz.integers(0, 5))
    )
    assert "how=torch.float16" in str(found) and "k=3" in str(found) and script_fails(found)


def test_offsets_have_empty_segments():
    def means(x, starts, guard):
        return torch.stack([x[a:b].sum() / max(b - a, guard) for a, b in zip(starts[:-1], starts[1:])])

    args = (warpfuzz.tensor("tokens"), warpfuzz.offsets("batch", total="tokens"))
    warpfuzz.check(lambda *args: means(*args, 1), lambda *args: means(*args, 1), args, require="batch <= 40")
    found = finding(lambda *args: means(*args, 0), lambda *args: means(*args, 1), args, require="batch <= 40")
    assert found.dims == {"tokens": 1, "batch": 2}


def test_a_range_holds_on_a_log_scale():
    def logarithm(x):
        assert x.min() >= 1e-6 and x.max() <= 100
        return x.log()

    x = warpfuzz.tensor("n", range=(1e-6, 100), log=True)
    assert warpfuzz.check(logarithm, torch.log, (x,), refuses=[], dtypes=[torch.float32, torch.bfloat16]).skipped == 0
    finding(lambda x: (x + 1e-6).log(), torch.log, (x,))


def positions(edges, x):
    assert (edges.diff() >= 0).all()
    return (edges < x[:, None]).sum(1).clamp(max=5)


def test_prepare_makes_the_inputs_that_the_case_file_holds(script_fails):
    args = (torch.randn(4).sort().values, torch.randn(3))
    options = {"prepare": lambda edges, x: (edges.sort().values, x), "refuses": [], "layouts": "contiguous"}
    warpfuzz.check(positions, lambda edges, x: torch.searchsorted(edges, x).clamp(max=5), args, **options)
    options["prepare"] = lambda edges, x: {"edges": edges.sort().values - 200}
    found = finding(positions, torch.searchsorted, args, **options)
    case = json.loads(found.file.read_text())["case"]
    assert case["tensors"]["edges"] != case["generated"]["edges"] and script_fails(found)


class Norm(nn.Module):
    def __init__(self, size, leak=0.0):
        super().__init__()
        self.scale, self.leak = nn.Parameter(torch.ones(size)), leak

    def forward(self, x):
        scale = self.scale + self.leak * (self.scale - self.scale.detach())
        return x * torch.rsqrt(x.square().mean(-1, keepdim=True) + 1e-2) * scale


def test_a_module_s_parameters_are_inputs_with_gradients(script_fails):
    x, module = torch.randn(3, 8), Norm(8)
    warpfuzz.check(module, nn.RMSNorm(8, eps=1e-2), (x,))
    warpfuzz.check(module, lambda x: F.rms_norm(x, [8], module.scale, 1e-2), (x,), dtypes=[torch.bfloat16])
    warpfuzz.check(module, lambda x: F.rms_norm(x, [8], None, 1e-2), (x,))
    found = finding(Norm(8, leak=0.01), nn.RMSNorm(8, eps=1e-2), (x,))
    assert "`grad_scale`" in str(found) and script_fails(found)
    assert isinstance(module.scale, nn.Parameter) and module.scale.eq(1).all()


def test_outputs_may_be_nested(script_fails):
    def reference(x):
        return {"sum": x.sum(), "ends": [x.amin(0), None, (x.amax(0),)]}

    warpfuzz.check(lambda x: dict(reversed(reference(x).items())), reference, (torch.randn(3, 4),))
    found = finding(lambda x: reference(x) | {"sum": x[:9].sum()}, reference, (torch.randn(3, 4),))
    assert found.dims["x_0"] == 10 and script_fails(found)


def test_an_output_s_length_may_depend_on_the_data(script_fails):
    x = torch.randn(6, requires_grad=True)
    assert warpfuzz.check(lambda x: x.masked_select(x > 0), lambda x: x[x > 0], (x,)).passed > 25
    found = finding(lambda x: x[x >= 0], lambda x: x[x > 0], (x,))
    assert "and the reference gives" in str(found) and script_fails(found)
    assert script_fails(finding(lambda x: x[x > 0] * 1.01, lambda x: x[x > 0], (x,)))


def test_a_function_that_only_writes_into_an_argument():
    def reference(total, x):
        total += x

    args = (torch.randn(4), torch.randn(4))
    warpfuzz.check(lambda total, x: total.add_(x), reference, args, mutates="total")
    finding(lambda total, x: total.copy_(x), reference, args, mutates="total")


def test_with_no_reference_layouts_are_compared_and_a_crash_is_found():
    def ignores_strides(x):
        return x.as_strided(x.shape, (x.stride(0), min(x.stride(1), 1))) + 1

    assert warpfuzz.check(lambda x: x + 1, None, (torch.randn(3, 4),)).passed > 25
    assert finding(ignores_strides, None, (torch.randn(3, 4),)).kind == "mismatch"
    assert finding(lambda x: os.kill(os.getpid(), signal.SIGSEGV), None, (torch.randn(3),), cases=2).kind == "crash"


EARLIER = []


class Refuses(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.clone()

    @staticmethod
    def backward(ctx, gradient):
        if len(gradient) % 2:
            raise ValueError("odd")
        return gradient


def sees_no_earlier_case(x):
    if not all(storage.expired() for storage in EARLIER):
        os.abort()
    saved = x + 1
    EARLIER.append(StorageWeakRef(saved.untyped_storage()))
    return saved.sin() + Refuses.apply(x)


def test_a_backward_pass_that_raises_leaves_no_tensors_to_the_next_case():
    x = torch.randn(4, requires_grad=True)
    report = warpfuzz.check(sees_no_earlier_case, lambda x: (x + 1).sin() + x, (x,), cases=25, refuses="odd")
    assert report.skipped > 3 and report.passed > 3


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_a_check_returns_the_memory_of_its_large_cases_to_the_gpu():
    options = {"device": "cuda", "max_memory": "16GiB", "layouts": "contiguous", "cases": 1}
    warpfuzz.check(torch.neg, torch.neg, (torch.randn(4),), **options)
    before = torch.cuda.mem_get_info()[0]
    # The example's own shape always runs.
    large = torch.empty(2**20, 2**10, device="meta")
    assert warpfuzz.check(torch.neg, torch.neg, (large,), **options).skipped == 0
    assert before - torch.cuda.mem_get_info()[0] < 2**31


def test_a_check_that_only_gets_refusals_is_not_checked():
    def refuses(x):
        raise ValueError("needs a newer GPU")

    with pytest.raises(warpfuzz.NotChecked, match="needs a newer GPU"):
        warpfuzz.check(refuses, torch.relu, (torch.randn(3),))


@pytest.mark.parametrize(
    ("reference", "args", "options", "error", "says"),
    [
        (torch.relu, torch.randn(3), {}, TypeError, "as a tuple"),
        (torch.relu, (torch.randn(3),), {"dtype": "f16"}, TypeError, "did you mean `dtypes`"),
        (torch.relu, (torch.randn(3),), {"time": "soon"}, ValueError, "expected a time"),
        (torch.relu, (torch.randn(3),), {"layouts": ["stridded"]}, ValueError, "did you mean `strided`"),
        (torch.relu, (torch.randn(3),), {"mutates": ["z"]}, ValueError, "unknown tensor `z`"),
        (torch.relu, (3,), {}, ValueError, "no tensor among its arguments"),
        (lambda x: x.rellu(), (torch.randn(3),), {}, ValueError, "x.rellu"),
        (lambda x: x.sum(4), (torch.randn(3),), {}, ValueError, "Dimension out of range"),
        (lambda x: F.dropout(x), (torch.randn(64),), {}, ValueError, "other results each time"),
        (lambda x: (x, x), (torch.randn(3),), {}, ValueError, "returns 1 values, and not 2"),
    ],
    # An error names its test, so the ID must not hold the message.
    ids=lambda _: "",
)
def test_a_mistake_in_the_call_is_named(reference, args, options, error, says):
    with pytest.raises(error, match=says):
        warpfuzz.check(torch.relu, reference, args, **options)
