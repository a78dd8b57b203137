"""Compiling is not running."""

import sys
import threading
import time
from types import SimpleNamespace

import pytest
import torch
import warpfuzz
from warpfuzz._check import SESSION
from warpfuzz.worker.compiling import Watch


def slow_backend(graph, examples):
    time.sleep(0.3)
    return graph


def test_a_compiled_closure_always_runs_compiled():
    compiled = torch.compile(lambda x: x + torch.compiler.is_compiling(), backend="eager", dynamic=False)
    assert warpfuzz.check(compiled, lambda x: x + 1, (torch.randn(3, 4),), cases=25).passed > 20


def test_a_timeout_counts_only_the_time_outside_the_compiler():
    def slower_backend(graph, examples):
        time.sleep(2)
        return graph

    x = torch.randn(3)
    compiled = torch.compile(lambda x: x + 1, backend=slower_backend, dynamic=True)
    assert warpfuzz.check(compiled, lambda x: x + 1, (x,), cases=1, timeout=1, layouts="contiguous").skipped == 0
    with pytest.raises(warpfuzz.Finding, match="still running after 0.2 s"):
        warpfuzz.check(lambda x: time.sleep(60 * (len(x) == 3)) or x + 1, lambda x: x + 1, (x,), cases=1, timeout=0.2)


def test_the_dim_that_compiles_is_learnt(capsys):
    del SESSION.defaults["cases"]
    compiled = torch.compile(lambda row: row + 1, backend=slow_backend, dynamic=False)

    def by_width(x):
        return x + compiled(torch.zeros(x.shape[1]))

    report = warpfuzz.check(by_width, lambda x: x + 1, (torch.randn(3, 4),), time=2)
    assert "it compiles again for each x_1," in capsys.readouterr().out and report.passed > 0


def test_a_compile_error_names_its_case():
    def picky_backend(graph, examples):
        if len(examples[0]) > 5:
            raise RuntimeError("out of resource: shared memory")
        return graph

    with pytest.raises(warpfuzz.Finding) as found:
        compiled = torch.compile(lambda x: x + 1, backend=picky_backend, dynamic=False)
        warpfuzz.check(compiled, lambda x: x + 1, (torch.randn(3),), cases=15, layouts="contiguous")
    assert (found.value.kind, found.value.dims) == ("exception", {"x_0": 6})


def test_each_autotune_configuration_runs_and_the_one_at_fault_is_named(pytester, monkeypatch):
    pytest.importorskip("triton")
    monkeypatch.setenv("TRITON_INTERPRET", "1")
    script = pytester.makepyfile(
        """
        import torch, triton, triton.language as tl, warpfuzz

        @triton.autotune([triton.Config({"BLOCK": size}) for size in (16, 64, 32)], key=["n"])
        @triton.jit
        def kernel(x, y, n, BLOCK: tl.constexpr):
            at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
            tl.store(y + at, 2 * tl.load(x + at, mask=at < n), mask=(at < n) & (at % BLOCK < 32))

        def double(x):
            y = torch.zeros_like(x)
            kernel[lambda meta: (triton.cdiv(len(x), meta["BLOCK"]),)](x, y, len(x))
            return y

        if __name__ == "__main__":
            options = {"device": "cpu", "seed": 1, "cases": 40, "max_memory": "4KiB", "layouts": "contiguous"}
            warpfuzz.check(double, lambda x: 2 * x, (torch.randn(8),), **options)
        """
    )
    ran = pytester.run(sys.executable, "-B", script)
    ran.stderr.fnmatch_lines(["*: x_0=33", "*`kernel` ran in the autotune configuration BLOCK: 64,*"])


def test_a_result_from_the_compilers_cache_on_disk_still_counts_as_compiling(tmp_path):
    sent = []
    watch = Watch(SimpleNamespace(lock=threading.RLock(), send=sent.append))
    (tmp_path / "cached").touch()
    for module, compiled in [("users_own", False), ("triton.compiler.compiler", True)]:
        with watch.watching():
            exec("cached.read_text()", {"__name__": module, "cached": tmp_path / "cached"})  # noqa: S102
        assert (watch.has_compiled, {"compiling": True} in sent) == (compiled, compiled)
