"""Keeps cases from a target that its reference turns down."""

from __future__ import annotations

import mmap
import os
import signal
from typing import Any

import torch
from torch import Tensor

from .channel import Json
from .torch_errors import REFUSALS
from .torch_reference import CPU
from .torch_target import Target
from .user_code import MisuseError, first_line

# A case with more work is screened on tensors that have no values.
MAX_SCREENED_WORK = 1 << 24
# A reference makes its checks before it computes.
CHECK_SECONDS = 0.5
# Screening takes nearly half of a small case's time, so groups go without once this many cases were all valid.
TRUSTED_AFTER = 200


def given_of(target: Target, inputs: list[Tensor]) -> list[Tensor]:
    return [each for each, name in zip(inputs, target.inputs.values()) if name in target.given]


def call_reference(target: Target, given: list[Tensor], case: Json, device: torch.device) -> list[Any]:
    scope = dict(zip(target.given, given)) | dict(zip(target.spec["sizes"], case["sizes"]))
    scope |= dict.fromkeys(target.firsts, 0) | {"device": device, "dtype": torch.float64}
    return target.forward(target.cpu or target.code, scope)


def refusal(target: Target, inputs: list[Tensor], case: Json) -> str | None:
    """Why the case is not one for the target: its reference turns it down, or gives other shapes than were learnt."""
    is_small = case["work"] <= MAX_SCREENED_WORK and not any(each.is_meta for each in inputs)
    device = CPU if is_small else torch.device("meta")
    given = given_of(target, inputs)
    copies = [(each.cpu() if is_small else each).to(device, copy=True).contiguous() for each in given]
    try:
        copies = [each.double() if each.is_floating_point() else each for each in copies]
        outputs = call_reference(target, copies, case, device)
    except (*REFUSALS, ZeroDivisionError) as error:
        # With no values, a reference may fail only because it needs some.
        needs_values = isinstance(error, NotImplementedError) or "meta" in str(error).lower()
        return None if needs_values and not is_small else f"the reference turns it down: {first_line(error)}"
    except MisuseError as error:
        return f"the reference: {error}"
    for name, output, (_, shape) in zip(target.returned, outputs, case["outputs"]):
        if name not in target.any_shape and isinstance(output, Tensor) and list(output.shape) != shape:
            return f"the reference gives `{name}` another shape than its formula does"
    return None


def before_run(target: Target, inputs: list[Tensor], case: Json, is_alone: bool) -> str | None:
    """The `refusal`, unless one is very unlikely. A group's judges still meet it, and its case then runs alone."""
    if not target.spec["valid_if_cpu"] or not (is_alone or target.has_invalid or target.screened < TRUSTED_AFTER):
        return None
    why = refusal(target, inputs, case)
    target.screened, target.has_invalid = target.screened + 1, target.has_invalid or why is not None
    return why


def zeros_like(tensor: Tensor) -> Tensor:
    """On the CPU. They take no memory until they are written."""
    dtype = torch.float64 if tensor.is_floating_point() else tensor.dtype
    # 0x4000 is Linux's MAP_NORESERVE, which Python names only from 3.13 on.
    pages = mmap.mmap(-1, 8 * tensor.numel() + 8, mmap.MAP_PRIVATE | 0x4000)
    return torch.frombuffer(pages, dtype=dtype)[: tensor.numel()].view(tensor.shape)


def same_refusal(target: Target, inputs: list[Tensor], case: Json, error: BaseException) -> str | None:
    """Some ops make no checks on tensors with no values. So what the target raises on a large case is put to the
    reference, in a fork that ends before it has computed much."""
    if not target.spec["valid_if_cpu"] or case["work"] <= MAX_SCREENED_WORK or not isinstance(error, REFUSALS):
        return None
    if (child := os.fork()) == 0:
        try:
            signal.setitimer(signal.ITIMER_REAL, CHECK_SECONDS)
            call_reference(target, list(map(zeros_like, given_of(target, inputs))), case, CPU)
        except REFUSALS as own:
            os._exit(first_line(own) != first_line(error))
        finally:
            os._exit(1)
    return None if os.waitpid(child, 0)[1] else f"the reference turns it down: {first_line(error)}"
