"""Imports PyTorch once, then forks a runner for each connection: `warpfuzz_host.py DEVICE`.

It never touches CUDA itself, for a fork could not use it after that. It tells each connection how
its fork ended, kills a fork whose connection closes, and ends when its standard input does.
"""

from __future__ import annotations

import contextlib
import ctypes
import gc
import json
import os
import resource
import select
import shutil
import signal
import socket
import sys
from collections.abc import Callable

FOLDER = os.path.dirname(os.path.abspath(__file__))
PR_SET_PDEATHSIG = 1


def fate(status: int) -> str:
    if os.WIFSIGNALED(status):
        return signal.Signals(os.WTERMSIG(status)).name
    return f"exit status {os.WEXITSTATUS(status)}"


def fork(connection: socket.socket, others: list[socket.socket], serve: Callable[[socket.socket], None]) -> int:
    if pid := os.fork():
        return pid
    try:
        ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        for other in others:
            other.close()
        serve(connection)
    finally:
        # The exit handlers would wait for a kernel that may never end.
        os._exit(0)


def supervise(listener: socket.socket, serve: Callable[[socket.socket], None]) -> None:
    forks: dict[int, socket.socket] = {}
    while True:
        events = select.poll()
        events.register(0, select.POLLIN)
        events.register(listener, select.POLLIN)
        for connection in forks.values():
            events.register(connection, select.POLLRDHUP)
        ready = {descriptor for descriptor, _ in events.poll(20)}
        if 0 in ready:
            return
        for pid, connection in list(forks.items()):
            is_unwanted = connection.fileno() in ready
            if is_unwanted:
                os.kill(pid, signal.SIGKILL)
            ended, status = os.waitpid(pid, 0 if is_unwanted else os.WNOHANG)
            if ended:
                with forks.pop(pid), contextlib.suppress(OSError):
                    connection.send(json.dumps({"died": fate(status)}).encode() + b"\n", socket.MSG_DONTWAIT)
        if listener.fileno() in ready:
            connection, _ = listener.accept()
            forks[fork(connection, [listener, *forks.values()], serve)] = connection


def main() -> None:
    # Nothing that PyTorch or the user's code prints may reach the greeting's pipe.
    with open(os.dup(1), "w") as greeting:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        try:
            import torch
            from warpfuzz_runner import serve

            # The first backward pass imports this, which would cost each fork a second.
            with contextlib.suppress(ImportError):
                import torch.fx.experimental.symbolic_shapes
            import torch.nn.attention

            listener = socket.socket(socket.AF_UNIX)
            listener.bind(os.path.join(FOLDER, "socket"))
            listener.listen(1024)
        except BaseException as error:  # noqa: BLE001 - a broken installation may raise anything
            return print(json.dumps({"failed": f"{type(error).__name__}: {error}"}), file=greeting)
        print(json.dumps({"ready": torch.__version__}), file=greeting)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    gc.freeze()
    try:
        supervise(listener, lambda connection: serve(connection, sys.argv[1], FOLDER))
    finally:
        shutil.rmtree(FOLDER, ignore_errors=True)
        os.killpg(0, signal.SIGKILL)


if __name__ == "__main__":
    main()
