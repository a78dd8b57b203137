"""Lets code that asks for a GPU run without one: its CUDA tensors are CPU tensors, or ones with no values."""

from __future__ import annotations

import contextlib
import traceback
import types
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from .user_code import NOTHING

CUDA, CPU, META = torch.device("cuda", 0), torch.device("cpu"), torch.device("meta")
# An A100, as a C++ launcher is told.
PROPERTIES = types.SimpleNamespace(
    name="warpfuzz",
    major=8,
    minor=0,
    warp_size=32,
    multi_processor_count=108,
    max_threads_per_multi_processor=2048,
    regs_per_multiprocessor=1 << 16,
    shared_memory_per_block_optin=163 << 10,
    total_memory=40 << 30,
)


def names_a_gpu(value: object) -> bool:
    return isinstance(value, (str, torch.device)) and str(value).partition(":")[0] == "cuda"


class AsIfOnGpu(TorchFunctionMode):
    """Tensors on `backing` claim to be on the GPU, and whatever is sent to the GPU goes there."""

    def __init__(self, backing: torch.device) -> None:
        super().__init__()
        self.backing = backing

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, name = dict(kwargs or {}), getattr(func, "__name__", "")
        if name == "__get__" and (attribute := getattr(func.__self__, "__name__", "")) in ("device", "is_cuda"):
            return CUDA if attribute == "device" else True
        if name == "get_device":
            return CUDA.index
        if name == "cuda":
            return args[0].to(self.backing)
        if names_a_gpu(kwargs.get("device")) or isinstance(kwargs.get("device"), int):
            kwargs["device"] = self.backing
        if name == "to":
            args = [self.backing if names_a_gpu(each) else each for each in args]
        return func(*args, **kwargs)


class NoSwitch(contextlib.nullcontext[None]):
    """`torch.cuda.device`, with one device."""

    def __init__(self, device: object) -> None:
        super().__init__()


class Gpu:
    def __init__(self) -> None:
        self.is_installed = self.is_on = False
        self.backing = CPU

    def install(self) -> None:
        stream = types.SimpleNamespace(cuda_stream=0, device=CUDA, synchronize=lambda: None)
        answers = {
            "current_device": CUDA.index,
            "current_stream": stream,
            "get_device_capability": (PROPERTIES.major, PROPERTIES.minor),
            "get_device_name": PROPERTIES.name,
            "get_device_properties": PROPERTIES,
            "is_bf16_supported": True,
            "set_device": None,
            "synchronize": None,
        }
        vars(torch.cuda).update({name: lambda *_, answer=answer, **__: answer for name, answer in answers.items()})
        vars(torch.cuda).update(device=NoSwitch, device_of=NoSwitch)
        # A mode is off within a function that it has handled, and the whole backward pass lies within one.
        vars(torch.autograd)["has_torch_function"] = lambda tensors: False
        self.is_installed = True

    def pretending(self) -> contextlib.AbstractContextManager[None]:
        """For the target's own code. It does nothing on any other device."""
        return NOTHING if self.is_on or not self.is_installed else self.switched_on()

    @contextlib.contextmanager
    def switched_on(self) -> Iterator[None]:
        self.is_on = True
        try:
            with AsIfOnGpu(self.backing):
                yield
        finally:
            self.is_on = False


def needs_more(error: BaseException) -> bool:
    """Whether the error comes from a part of CUDA that the stand-in lacks, and so is none of the target's."""
    frames = traceback.extract_tb(error.__traceback__)
    is_ours = isinstance(getattr(error, "obj", None), types.SimpleNamespace)
    uses_it = "torch.cuda" in (frames[-1].line or "") or any("/torch/cuda/" in frame.filename for frame in frames)
    return is_ours or uses_it or (isinstance(error, RuntimeError) and "CUDA" in str(error))


def storage_of(tensor: Tensor) -> int:
    """Equal for views of one allocation, even if that has no address."""
    return int(tensor.untyped_storage()._cdata)


GPU = Gpu()
