"""A case's inputs in guarded memory, on a GPU or on the CPU, and the search for damage afterwards."""

from __future__ import annotations

import contextlib
import ctypes
from collections.abc import Iterator
from typing import Any, cast

import torch
from torch import Tensor

from .channel import Json
from .program import allocator

DTYPES = {"bf16": torch.bfloat16, "bool": torch.bool} | {
    f"{kind[0]}{bits}": getattr(torch, f"{kind}{bits}")
    for kind in ["float", "int", "uint"]
    for bits in [8, 16, 32, 64]
    if hasattr(torch, f"{kind}{bits}")
}
# The address of a byte that changed, and the address and size of the buffer that it lies in or near.
Damage = tuple[int, int, int]


def raw(tensor: Tensor) -> bytes:
    """Its elements in row-major order."""
    dense = tensor.detach().cpu().contiguous()
    return ctypes.string_at(dense.data_ptr(), dense.numel() * dense.element_size())


def joined(tensors: list[Tensor]) -> bytes:
    """The elements of each in turn, in one download."""
    if len({tensor.dtype for tensor in tensors}) == 1:
        return raw(torch._C._nn.flatten_dense_tensors(tensors))
    flat = [tensor.contiguous().as_strided([tensor.numel()], [1]).view(torch.uint8) for tensor in tensors]
    return raw(torch.cat(flat)) if flat else b""


def cut(tensor: Tensor, block: list[Json]) -> Tensor:
    return tensor[tuple(slice(axis["start"], axis["end"]) for axis in block)] if block else tensor


def as_integers(tensor: Tensor) -> Tensor:
    return tensor.view({1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}[tensor.element_size()])


def bits_of(element: Tensor) -> int:
    return int(as_integers(element)) % (1 << 8 * element.element_size())


def extremes(output: Tensor, axis: int, slices: int) -> list[Tensor]:
    """The least and the greatest value that each position of a tile has in any repeat: `Extremes` in fold.rs."""
    rest = output.shape[axis] % slices
    repeats, tail = (output if output.is_floating_point() else as_integers(output)).split_with_sizes(
        [output.shape[axis] - rest, rest], axis
    )
    repeats = torch.unflatten(repeats, axis, (-1, slices))

    def least_of(repeats: Tensor, tail: Tensor) -> Tensor:
        least = repeats.amin(axis)
        least.narrow(axis, 0, rest).clamp_(max=tail)
        return least

    least, greatest = least_of(repeats, tail), repeats.amax(axis)
    greatest.narrow(axis, 0, rest).clamp_(min=tail)
    # A NaN hides the other values from both of those, but not from the least of their bits.
    if least.isnan().any():
        least = least_of(as_integers(repeats), as_integers(tail)).view(least.dtype).where(least.isnan(), least)
    return [least, greatest]


def find_poison(output: Tensor) -> tuple[int, int] | None:
    """The row-major position and the bits of an element that is NaN, or as large as poison is."""
    if output.numel() == 0 or output.element_size() == 1:
        return None
    limit = 2.0 ** (8 * output.element_size() - 6)
    if output.is_floating_point():
        limit = 6e4 if output.dtype == torch.float16 else 2.0**100
    else:
        # PyTorch has no `amax` for the wide unsigned types.
        output = as_integers(output)

    def has_any(part: Tensor) -> bool:
        return not (float(part.amax()) < limit and float(part.amin()) > -limit)

    if not has_any(output):
        return None
    part, flat, step = output, 0, output.numel()
    for axis, extent in enumerate(output.shape):
        step //= extent
        while (length := part.shape[axis]) > 1:
            front, back = part.split_with_sizes([length // 2, length - length // 2], axis)
            part, flat = (front, flat) if has_any(front) else (back, flat + length // 2 * step)
    return flat, bits_of(part.reshape(()))


class Settings(ctypes.Structure):
    """`Settings` in the guard allocator's heap.rs."""

    _fields_ = (
        ("limit", ctypes.c_uint64),
        ("has_sinks", ctypes.c_bool),
        ("only_slack", ctypes.c_bool),
        ("flush_end", ctypes.c_bool),
        ("is_dry", ctypes.c_bool),
        ("input_poison", ctypes.c_uint16),
        ("output_poison", ctypes.c_uint16),
        ("input_sink_poison", ctypes.c_uint16),
        ("output_sink_poison", ctypes.c_uint16),
    )


class Input(ctypes.Structure):
    """`Input` in the guard allocator's kernels.cu."""

    _fields_ = tuple(
        (name, ctypes.c_uint64)
        for name in [
            "address",
            "span",
            "words",
            "size",
            "dtype",
            "kind",
            "a",
            "b",
            "c",
            "table",
            "patches",
            "patch_count",
            "period",
        ]
    )


def laid_out(storage: Tensor, spec: Json) -> Tensor:
    return storage.as_strided(spec["shape"], spec["strides"], spec["offset"])


def described(status: int) -> str:
    return "out of memory" if status == 2 else f"CUDA status {status}"


class GpuMemory:
    """Every CUDA allocation of the process goes through the guard allocator."""

    def __init__(self, device: torch.device, folder: str, guard_width: int) -> None:
        if not torch.cuda.is_available():
            raise RuntimeError(f"PyTorch {torch.__version__} finds no GPU; it may be a build for the CPU alone")
        self.library = allocator.install(folder)
        if status := self.library.guard_start(device.index, ctypes.c_uint64(guard_width)):
            raise RuntimeError(f"the guard allocator does not start ({described(status)})")
        torch.cuda.set_device(device)
        self.device = device
        self.probe = torch.zeros(1, device=device)
        self.found = (ctypes.c_uint64 * 3)()
        self.words: Tensor | None = None
        self.dry_stream: torch.cuda.Stream | None = None
        self.is_dry = False

    def make_dry_stream(self) -> torch.cuda.Stream:
        # cuBLAS and cuDNN cannot start while a stream is being captured.
        ones = torch.ones(1, 1, 1, 1, device=self.device)
        torch.conv2d(ones @ ones, ones)
        stream = ctypes.c_size_t()
        self.call(self.library.guard_dry_stream(ctypes.byref(stream)))
        external: Any = torch.cuda.ExternalStream
        return cast(torch.cuda.Stream, external(stream.value, self.device))

    def begin(self, settings: Json, data: bytearray) -> None:
        """Starts the cases that one check covers."""
        self.words = None
        if settings["is_dry"] != self.is_dry:
            self.dry_stream = self.dry_stream or self.make_dry_stream()
            self.is_dry = settings["is_dry"]
            torch.cuda.set_stream(self.dry_stream if self.is_dry else torch.cuda.default_stream(self.device))
        self.call(self.library.guard_begin(ctypes.byref(Settings(**settings))))
        self.words = torch.frombuffer(data, dtype=torch.int64).to(self.device) if data else None

    def prepare(self, settings: Json, specs: list[Json]) -> list[Tensor]:
        self.call(self.library.guard_add(ctypes.byref(Settings(**settings))))
        inputs, words = [], 0 if self.words is None else self.words.data_ptr()
        for spec in specs:
            dtype = DTYPES[spec["dtype"]]
            if spec["offset"]:
                storage = torch.empty(spec["offset"] + spec["span"], dtype=dtype, device=self.device)
                inputs.append(laid_out(storage, spec))
            else:
                inputs.append(torch.empty_strided(spec["shape"], spec["strides"], dtype=dtype, device=self.device))
            if spec["span"] and not self.is_dry:
                filled = Input(address=inputs[-1].data_ptr(), span=spec["span"], words=words, **spec["fill"])
                self.call(self.library.guard_fill(ctypes.byref(filled), spec["checked"]))
        self.call(self.library.guard_seal())
        return inputs

    def call(self, status: int) -> None:
        if status:
            raise RuntimeError(described(status))

    def flush(self) -> None:
        """A launch whose failure nobody looked at shows in the next one."""
        self.probe.fill_(1)

    def check(self, with_inputs: bool) -> tuple[int, list[Damage]]:
        status, damage = self.library.guard_check(with_inputs), []
        while self.library.guard_damage(self.found):
            address, buffer, size = self.found
            damage.append((address, buffer, size))
        return status, damage

    def release(self) -> None:
        """Returns the memory of large cases to the GPU."""
        self.call(self.library.guard_release())

    def has_lapsed(self) -> bool:
        """Whether a buffer got no guards."""
        return bool(self.library.guard_has_lapsed())

    def is_exhausted(self) -> bool:
        return bool(self.library.guard_is_exhausted())

    def free(self) -> int | None:
        """The bytes that no process holds, unless the context is dead."""
        try:
            return int(torch.cuda.mem_get_info(self.device)[0])
        except RuntimeError:
            return None

    @contextlib.contextmanager
    def recording(self, sizes: list[int]) -> Iterator[None]:
        yield
        while size := self.library.guard_size(len(sizes)):
            sizes.append(size)


class CpuMemory:
    """Inputs have poison on both sides. What the target allocates has no guards, and starts as NaN."""

    SLACK = 4096

    def __init__(self) -> None:
        # The public function also imports the compiler, which would cost each fork a second or two.
        torch._C._set_deterministic_algorithms(True, warn_only=True)
        self.buffers: list[tuple[Tensor, Tensor, bool]] = []
        self.data = bytearray()

    def begin(self, settings: Json, data: bytearray) -> None:
        self.buffers, self.data = [], data

    def prepare(self, settings: Json, specs: list[Json]) -> list[Tensor]:
        inputs = []
        poison = settings["input_poison"].to_bytes(2, "little") * (self.SLACK // 2)
        for spec in specs:
            dtype, elements = DTYPES[spec["dtype"]], self.data[slice(*spec["stored"])]
            skipped = bytes(spec["offset"] * dtype.itemsize)
            before = torch.frombuffer(bytearray(poison + skipped + elements + poison), dtype=torch.uint8)
            buffer = before.clone()
            self.buffers.append((buffer, before, spec["checked"]))
            inputs.append(
                laid_out(buffer.view(dtype), spec | {"offset": spec["offset"] + self.SLACK // dtype.itemsize})
            )
        return inputs

    def flush(self) -> None:
        pass

    def check(self, with_inputs: bool) -> tuple[int, list[Damage]]:
        damage = []
        for buffer, before, is_checked in (each for each in self.buffers if not each[0].equal(each[1])):
            changed = (buffer != before).nonzero().flatten()
            is_inside = (changed >= self.SLACK) & (changed < len(buffer) - self.SLACK)
            for places in [changed[~is_inside], changed[is_inside] if with_inputs and is_checked else changed[:0]]:
                damage += [(buffer.data_ptr() + int(at), buffer.data_ptr(), len(buffer)) for at in places[:1]]
        return 0, damage

    def release(self) -> None:
        self.buffers = []

    def has_lapsed(self) -> bool:
        return False

    def is_exhausted(self) -> bool:
        return False

    def free(self) -> int | None:
        return None

    @contextlib.contextmanager
    def recording(self, sizes: list[int]) -> Iterator[None]:
        profile: Any = torch.autograd.profiler.profile
        with profile(profile_memory=True) as profiler:
            yield
        sizes += [event.nbytes() for event in profiler.kineto_results.events() if event.nbytes() > 0]
