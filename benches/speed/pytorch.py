"""The baselines that use PyTorch, CPU against GPU. Each prints its figures as JSON.

pytorch.py small DEVICE SECONDS OP,... PROCESSES...
pytorch.py huge DEVICE ELEMENTS
"""

from __future__ import annotations

import contextlib
import json
import multiprocessing
import random
import sys
import time
from collections.abc import Callable
from multiprocessing.synchronize import Barrier
from typing import Any

import hypothesis  # type: ignore[import-not-found, unused-ignore]
import torch  # type: ignore[import-not-found, unused-ignore]

# Draws an integer between two bounds, both included.
Draw = Callable[[int, int], int]
# An op, and its inputs.
Case = tuple[Callable[..., Any], list[torch.Tensor]]


def values(draw: Draw) -> torch.Tensor:
    shape = (draw(1, 8), draw(1, 16), draw(1, 64))
    return torch.randn(shape, generator=torch.Generator().manual_seed(draw(0, 2**32)))


def max_pool1d(draw: Draw) -> Case:
    x = values(draw)
    length = x.shape[2]
    kernel, stride = draw(1, min(8, length)), draw(1, 4)
    dilation, padding = draw(1, min(3, length // kernel)), draw(0, kernel // 2)
    return lambda x: torch.max_pool1d_with_indices(x, kernel, stride, padding, dilation), [x]


def softmax(draw: Draw) -> Case:
    return lambda x: [torch.softmax(x, -1)], [values(draw)]


def index_select(draw: Draw) -> Case:
    table = values(draw)
    index = torch.randint(table.shape[1], (draw(1, 16),))
    return lambda table, index: [torch.index_select(table, 1, index)], [table, index]


class Over(BaseException):
    """The time is up. Hypothesis would take an `Exception` for a failure, and shrink it."""


class Checker:
    def __init__(self, make: Callable[[Draw], Case], device: str) -> None:
        self.make, self.device, self.cases, self.elements, self.end = make, device, 0, 0, 0.0

    def run(self, step: Callable[[Checker], None], seconds: float) -> list[float]:
        """Cases and elements per second."""
        start = time.perf_counter()
        self.cases, self.elements, self.end = 0, 0, start + seconds
        with contextlib.suppress(Over):
            while True:
                step(self)
        return [count / (time.perf_counter() - start) for count in (self.cases, self.elements)]

    def check(self, draw: Draw) -> None:
        op, inputs = self.make(draw)
        for seen, due in zip(op(*(tensor.to(self.device) for tensor in inputs)), op(*inputs)):
            assert torch.allclose(seen.cpu(), due)
            self.elements += due.numel()
        self.cases += 1
        if time.perf_counter() > self.end:
            raise Over

    def bare(self) -> None:
        self.check(random.randint)

    def hypothesis(self) -> None:
        def test(data: Any) -> None:
            self.check(lambda low, high: data.draw(hypothesis.strategies.integers(low, high)))

        settings = hypothesis.settings(deadline=None, database=None, suppress_health_check=list(hypothesis.HealthCheck))
        settings(hypothesis.given(hypothesis.strategies.data())(test))()


def rates(device: str, seconds: float, ops: list[str], together: Barrier, results: Any) -> None:
    torch.set_num_threads(1)
    random.seed()
    # Hypothesis prints its seed when a test is cut short.
    sys.stdout = sys.stderr
    try:
        for make in (make for make in (max_pool1d, softmax, index_select) if make.__name__ in ops):
            checker = Checker(make, device)
            for step in (Checker.hypothesis, Checker.bare):
                # The first case loads the op's kernels.
                checker.run(step, 0)
                checker.run(step, seconds / 5)
                together.wait(timeout=60)
                results.put((f"{make.__name__} {step.__name__}", *checker.run(step, seconds)))
    except BaseException:
        together.abort()
        raise


def small(device: str, seconds: float, ops: list[str], processes: int) -> dict[str, list[float]]:
    # Children that are forked before CUDA starts need not import PyTorch again.
    context = multiprocessing.get_context("fork")
    together, results = context.Barrier(processes), context.SimpleQueue()
    children = [context.Process(target=rates, args=(device, seconds, ops, together, results)) for _ in range(processes)]
    for child in children:
        child.start()
    for child in children:
        child.join()
    assert all(child.exitcode == 0 for child in children)
    totals: dict[str, list[float]] = {}
    while not results.empty():
        name, *own = results.get()
        totals[name] = [total + rate for total, rate in zip(totals.get(name, [0, 0]), own)]
    return totals


def huge(device: str, elements: int) -> float:
    torch.relu(torch.ones(1, device=device)).cpu()
    start = time.perf_counter()
    x = torch.rand(elements).sub_(0.5)
    assert torch.equal(torch.relu(x.to(device)).cpu(), torch.relu(x))
    return time.perf_counter() - start


if __name__ == "__main__":
    job, device, amount, *rest = sys.argv[1:]
    if job == "huge":
        print(json.dumps(huge(device, int(amount))))
    else:
        print(json.dumps({count: small(device, float(amount), rest[0].split(","), int(count)) for count in rest[1:]}))
