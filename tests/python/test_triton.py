"""Triton with no GPU. Only the worker imports the kernels, as it alone has a driver."""

import runpy
import subprocess
import sys
from functools import cache
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
import warpfuzz
from warpfuzz._check import SESSION
from warpfuzz._server import binary

pytest.importorskip("triton")
SOURCE = Path(__file__).with_name("triton_ops.py")
CONTIGUOUS = {"layouts": "contiguous"}


@pytest.fixture(autouse=True)
def on_the_emulator(small_checks):
    SESSION.defaults |= {"device": "emu", "cases": "25"}


@cache
def loaded(path):
    return runpy.run_path(path)


def op(name, path=SOURCE):
    def call(*args):
        found = loaded(str(path))[name]
        return getattr(found, "apply", found)(*args)

    return call


def planted(folder, old, new):
    """A copy of the kernels with a bug, and where that is."""
    text, path = SOURCE.read_text(), folder / "planted.py"
    folder.mkdir(exist_ok=True)
    path.write_text(text.replace(old, new, 1))
    return path, f"planted.py:{text[: text.index(old)].count(chr(10)) + 1}"


def check_softmax(path=SOURCE, **options):
    x = warpfuzz.tensor("rows", "cols")
    return warpfuzz.check(
        op("softmax", path), lambda x: x.softmax(1), (x,), require=["cols <= 256", "rows < 2**31"], **options
    )


def check_matmul(path=SOURCE):
    a, b = warpfuzz.tensor("m", "k", dtype=torch.float16), warpfuzz.tensor("k", "n", dtype=torch.float16)
    sizes = ["k % 16 == 0", "n % 16 == 0", "max(m, n, k) <= 128"]
    return warpfuzz.check(op("matmul", path), lambda a, b: a @ b, (a, b), require=sizes, **CONTIGUOUS)


def check_layer_norm(path=SOURCE):
    x, weight = warpfuzz.tensor("rows", "cols", requires_grad=True), warpfuzz.tensor("cols", requires_grad=True)
    return warpfuzz.check(
        op("LayerNorm", path),
        lambda x, weight: F.layer_norm(x, weight.shape, weight),
        (x, weight),
        require=["cols <= 128", "rows <= 64"],
        **CONTIGUOUS,
    )


def test_softmax_passes():
    assert check_softmax().passed >= 20


def test_warps_that_hold_the_same_short_row_do_not_race():
    x = warpfuzz.tensor("rows", "cols")
    assert (
        warpfuzz.check(op("squares"), lambda x: x.square().sum(1), (x,), require="cols <= 64", **CONTIGUOUS).passed
        >= 20
    )


def test_an_autotuned_matmul_passes():
    assert check_matmul().passed >= 20


def test_layer_norm_passes_with_its_backward_pass():
    assert check_layer_norm().passed >= 15


def test_fused_attention_passes():
    def reference(q, k, v):
        return F.scaled_dot_product_attention(q, k, v, is_causal=True)

    args = [warpfuzz.tensor("length", 32, dtype=torch.float16, range=(-2, 2)) for _ in "qkv"]
    assert warpfuzz.check(op("attention"), reference, args, require="length <= 200", **CONTIGUOUS).passed >= 20


def test_a_missing_mask_is_found_at_its_line(tmp_path):
    path, place = planted(tmp_path, "sums, mask=(rows[:, None] < m) & (cols < n))", "sums, mask=(cols < n)[None, :])")
    with pytest.raises(warpfuzz.Finding, match="out-of-bounds write of `c`") as found:
        check_matmul(path)
    assert found.value.dims["m"] == 1 and place in str(found.value) and "tl.store(c + rows" in str(found.value)


def test_a_script_is_for_a_gpu(tmp_path):
    path, _ = planted(tmp_path, "sums, mask=(rows[:, None] < m) & (cols < n))", "sums, mask=(cols < n)[None, :])")
    a, b = warpfuzz.tensor("m", 16, dtype=torch.float16), warpfuzz.tensor(16, 16, dtype=torch.float16)
    with pytest.raises(warpfuzz.Finding) as found:
        warpfuzz.check(lambda a, b: runpy.run_path(str(path))["matmul"](a, b), torch.mm, (a, b), **CONTIGUOUS)
    script = found.value.file.with_suffix(".py").read_text()
    assert 'torch.float16, device="cuda")' in script and 'torch.float16, device="cpu")' not in script
    assert "compute-sanitizer" in script


def test_a_32_bit_offset_is_found_at_its_line(tmp_path):
    path, _ = planted(tmp_path, "tl.program_id(0).to(tl.int64)", "tl.program_id(0)")
    with pytest.raises(warpfuzz.Finding, match="GiB before its start") as found:
        check_softmax(path, max_memory="40GiB", cases=200, **CONTIGUOUS)
    assert found.value.dims["rows"] * found.value.dims["cols"] > 2**31 and "x + row * stride" in str(found.value)
    assert check_softmax(max_memory="40GiB", cases=200, corpus=tmp_path / "other", **CONTIGUOUS).partial > 0


def test_a_lock_that_releases_nothing_is_a_race(tmp_path):
    path, _ = planted(tmp_path, "tl.atomic_xchg(locks + group, 0)", 'tl.atomic_xchg(locks + group, 0, sem="relaxed")')
    with pytest.raises(warpfuzz.Finding, match="race on `dw`.*in the backward pass") as found:
        check_layer_norm(path)
    assert found.value.dims["rows"] == 3


def test_a_function_with_no_kernel_is_not_checked():
    check_softmax(cases=1)
    with pytest.raises(warpfuzz.NotChecked, match="launches no Triton kernel"):
        warpfuzz.check(torch.relu, torch.relu, (torch.randn(3),))


def test_what_the_stand_in_lacks_is_no_finding(tmp_path):
    for use in ["torch.cuda.Event().record()", "torch.cuda.default_generators[0]"]:
        path, _ = planted(tmp_path / use, "assert x.is_cuda", f"{use}; assert x.is_cuda")
        with pytest.raises(warpfuzz.NotChecked, match="needs more of CUDA"):
            check_softmax(path, cases=3)


def test_a_kernel_that_does_not_compile_is_told_why(tmp_path):
    path, _ = planted(tmp_path, "tl.program_id(0).to(tl.int64)", "tl.program_id(7)")
    with pytest.raises(warpfuzz.Finding, match="axis must be 0, 1, or 2"):
        check_softmax(path, cases=3)


def test_a_manifest_runs_and_replays(tmp_path):
    _, place = planted(tmp_path, 'at, mask=at < cols, other=-float("inf"))', "at)")
    keys = "op = 'softmax'\npython = 'planted.py:softmax'\nrequire = ['cols <= 256']"
    (tmp_path / "m.toml").write_text(keys)
    for command in ["check m.toml --set rows=3 cols=5", "replay"]:
        words = [binary(), *command.split(), "--device", "emu", "--python", sys.executable]
        ran = subprocess.run(words, cwd=tmp_path, capture_output=True, text=True, check=False)
        assert ran.returncode == 1 and f"--> {place}" in ran.stdout + ran.stderr, ran.stdout + ran.stderr
