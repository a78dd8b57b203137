"""Which kernels a target launches on a GPU. src/device/torch/guard/launches.rs is the other side."""

from __future__ import annotations

import contextlib
import ctypes
from collections.abc import Iterator

import torch

from .channel import Json


class Launches:
    """It sees nothing without the guard library, or without the CUPTI that PyTorch's wheels bring."""

    def __init__(self, library: ctypes.CDLL | None) -> None:
        self.library = None
        if library:
            with contextlib.suppress(OSError):
                cupti = ctypes.CDLL(f"libcupti.so.{str(torch.version.cuda).partition('.')[0]}")
                library.guard_subscribe.restype, library.guard_launches.restype = ctypes.c_bool, ctypes.c_char_p
                if library.guard_subscribe(cupti.cuptiSubscribe, cupti.cuptiEnableCallback):
                    self.library = library

    def rest(self) -> None:
        """Launches cost nothing extra until they are listed again."""
        if self.library:
            self.library.guard_rest()

    @contextlib.contextmanager
    def listed_in(self, launches: list[Json], waits: bool, backward: bool) -> Iterator[None]:
        """`waits` has each kernel end before the next starts, so that a fault is known to be its own."""
        if not self.library:
            yield
            return
        self.library.guard_watch(waits)
        try:
            yield
        finally:
            for line in self.library.guard_launches().decode().splitlines():
                *numbers, symbol = line.split(" ", 4)
                status, *grid = map(int, numbers)
                launches.append({"symbol": symbol, "grid": grid, "status": status, "backward": backward})
