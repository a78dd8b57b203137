"""JIT compilers: their time is not the target's, and a compiled target never falls back to eager code."""

from __future__ import annotations

import contextlib
import sys
import threading
import time
from collections.abc import Iterator
from types import FrameType

from .channel import Channel

# While a frame of one of these modules is on the stack, code is being compiled or tuned.
COMPILERS = (
    "torch._dynamo.convert_frame",
    "torch._inductor.compile_fx",
    "torch._inductor.async_compile",
    "torch._inductor.runtime.benchmarking",
    "torch.utils.cpp_extension",
    "triton.compiler.compiler",
    "triton.runtime.build",
    "triton.testing",
    "cupy.cuda.compiler",
    "numba.core.compiler",
    "importlib._bootstrap",
)
POLL_SECONDS = 0.02


def is_compiling(frame: FrameType | None) -> bool:
    while frame and frame.f_globals.get("__name__") not in COMPILERS:
        frame = frame.f_back
    return frame is not None


def keep_compiled() -> None:
    """Dynamo runs a function eagerly after a few recompilations, and after an error if it is told to."""
    if config := sys.modules.get("torch._dynamo.config"):
        for limit in ["recompile_limit", "cache_size_limit"]:
            for name in [name for name in [limit, f"accumulated_{limit}"] if hasattr(config, name)]:
                setattr(config, name, 2**30)
        setattr(config, "suppress_errors", False)  # noqa: B010 - mypy knows no such attribute


class Watch:
    """Tells warpfuzz when a pass starts and stops compiling. It samples the stack, so no compiler needs a hook."""

    def __init__(self, channel: Channel) -> None:
        self.channel, self.thread = channel, threading.get_ident()
        self.is_on = self.has_compiled = self.was_compiling = False
        threading.Thread(target=self.poll, daemon=True).start()
        sys.addaudithook(self.on_event)

    def poll(self) -> None:
        while True:
            time.sleep(POLL_SECONDS)
            self.sample()

    def on_event(self, event: str, args: object) -> None:
        """A compiler that finds its result in a cache on disk may be done between two samples."""
        if event == "open" and self.is_on and not self.was_compiling:
            self.sample()

    def sample(self) -> None:
        with self.channel.lock:
            now = self.is_on and is_compiling(sys._current_frames().get(self.thread))
            if self.is_on and (now or self.was_compiling):
                self.channel.send({"compiling": now})
            self.was_compiling = now
            self.has_compiled |= now

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        keep_compiled()
        self.is_on, self.has_compiled, self.was_compiling = True, False, False
        try:
            yield
        finally:
            with self.channel.lock:
                self.is_on = False
