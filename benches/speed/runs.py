"""Running a command, and watching its time and its memory from outside."""

from __future__ import annotations

import json
import os
import subprocess
import tempfile
import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any


class Failed(Exception):
    """A command did not do what its figure is meant to measure."""


@dataclass
class Ran:
    # Its standard output, which is JSON.
    result: Any = None
    seconds: float = 0
    # The lines of standard error, each with the seconds from the start.
    lines: list[tuple[float, str]] = field(default_factory=list)
    # The resident bytes of it and its children, at even intervals.
    memory: list[int] = field(default_factory=list)

    def times(self, containing: str) -> list[float]:
        return [at for at, line in self.lines if containing in line]


def resident(root: int) -> int:
    parents, pages = {}, {}
    for process in Path("/proc").glob("[0-9]*"):
        try:
            fields = (process / "stat").read_text().rpartition(")")[2].split()
        except OSError:
            continue
        parents[int(process.name)], pages[int(process.name)] = int(fields[1]), int(fields[21])
    family = [root]
    for member in family:
        family.extend(pid for pid, parent in parents.items() if parent == member)
    return os.sysconf("SC_PAGE_SIZE") * sum(pages.get(pid, 0) for pid in family)


def run(
    command: Sequence[object], folder: Path, *, status: int = 0, cores: Sequence[int] = (), watch_memory: bool = False
) -> Ran:
    pinned = ["taskset", "-c", ",".join(map(str, cores))] if cores else []
    words, ran, start = [*pinned, *map(str, command)], Ran(), time.perf_counter()
    with tempfile.TemporaryFile("w+") as out:
        child = subprocess.Popen(words, cwd=folder, stdout=out, stderr=subprocess.PIPE, text=True)

        def watch() -> None:
            while watch_memory and child.returncode is None:
                ran.memory.append(resident(child.pid))
                time.sleep(0.1)

        threading.Thread(target=watch, daemon=True).start()
        ran.lines = [(time.perf_counter() - start, line) for line in child.stderr or ()]
        child.wait()
        ran.seconds = time.perf_counter() - start
        out.seek(0)
        # compute-sanitizer writes among its program's lines.
        printed = "".join(line for line in out if not line.startswith("========="))
    if child.returncode != status:
        said = "".join(line for _, line in ran.lines[-10:])
        raise Failed(f"`{' '.join(words):.200}` exited with {child.returncode}:\n{said}")
    ran.result = json.loads(printed or "null")
    return ran
