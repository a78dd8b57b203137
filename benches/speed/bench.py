"""warpfuzz's commands, as the rows use them."""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from runs import Failed, Ran, run

HERE = Path(__file__).resolve().parent
CORES = sorted(os.sched_getaffinity(0))


class Rate(NamedTuple):
    """For each second."""

    cases: float
    elements: float
    warp_instructions: float = 0

    def __str__(self) -> str:
        extras = {"elements": self.elements, "warp instructions": self.warp_instructions}
        parts = [f"{rate / 1e6:,.3g}M {what}/s" for what, rate in extras.items() if rate]
        return ", ".join([f"{self.cases:,.{1 if self.cases < 100 else 0}f} cases/s", *parts])


def working(ran: Ran) -> float:
    """The seconds from when the device was open until the process had ended."""
    return ran.seconds - ran.times("device: ")[0]


@dataclass
class Bench:
    binary: Path
    # `cuda`, or `emu` on a machine with no GPU.
    device: str
    # Multiplies each duration.
    scale: float
    folder: Path

    def warpfuzz(self, *args: object, **how: Any) -> Ran:
        return run([self.binary, *args, "--json"], self.folder, **how)

    def script(self, name: str, *args: object, under: Sequence[str] = (), **how: Any) -> Ran:
        return run([*under, sys.executable, HERE / name, *args], self.folder, **how)

    def fuzz(self, manifests: Sequence[str], device: str, cases: int, *flags: object, **how: Any) -> Rate:
        """Counts only the cases that were checked whole. Under `--time` some would be variations, which repeat."""
        paths = [HERE / f"{name}.toml" for name in manifests]
        ran = self.warpfuzz("fuzz", *paths, "--device", device, "--cases", round(cases * self.scale), *flags, **how)
        return Rate(*(count / working(ran) for count in counts(ran)))

    def case(self, name: str, rows: int, cols: int, seed: int, op: str = "relu", is_tiled: bool = False) -> Path:
        """A file for `relu`, `softmax` or `layer_norm`."""

        def tensor(*shape: int) -> dict[str, object]:
            return {"dtype": "f32", "layout": {"shape": shape, "strides": [*shape[1:], 1], "offset": 0}}

        # A mean of about 0 would lie within its own bound.
        fill = {"fill": {"kind": "real", "seed": str(seed), "center": int(op == "layer_norm"), "exponent": 0}}
        tile = {"tile": {"axis": 0, "slices": 3}} if is_tiled else {}
        tensors, params = {"x": tensor(rows, cols) | fill | tile, "y": tensor(rows, cols)}, {}
        if op == "layer_norm":
            tensors |= {"weight": tensor(cols) | fill, "bias": tensor(cols) | fill}
            tensors |= {"mean": tensor(rows), "rstd": tensor(rows)}
            params = {"eps_digits": 5}
        saved = json.loads((HERE / "relu.json").read_text())
        saved["case"].update(op=op, dims={"rows": rows, "cols": cols}, params=params, tensors=tensors)
        path = self.folder / f"{name}.json"
        path.parent.mkdir(exist_ok=True)
        path.write_text(json.dumps(saved))
        return path

    def warm(
        self, rows: int, cols: int, target: str | Path = "relu", is_tiled: bool = False, **how: Any
    ) -> tuple[float, Ran]:
        """The median seconds for a case, after one like it, with every element checked. A manifest's op is `relu`."""
        op = target if isinstance(target, str) else "relu"
        files = [self.case(f"warm/{seed}", rows, cols, seed, op, is_tiled) for seed in range(4)]
        ran = self.warpfuzz("replay", *files, "--target", target, "--device", self.device, "--gpu-only", **how)
        ends = ran.times(f"passed ({rows * (cols + (2 if op == 'layer_norm' else 0)):,} elements checked)")
        if len(ends) != len(files):
            raise Failed(f"not every element was checked: {ran.lines[-1][1]}")
        return sorted(end - start for start, end in zip(ends, ends[1:]))[1], ran

    @cached_property
    def relu_ptx(self) -> Path:
        ptx = self.folder / "relu.ptx"
        run(["nvcc", "-ptx", "-lineinfo", HERE / "relu.cu", "-o", ptx], self.folder)
        return ptx

    def manifest(self, *lines: str) -> Path:
        path = self.folder / f"{len(list(self.folder.glob('*.toml')))}.toml"
        path.write_text("\n".join(lines))
        return path

    def relu_manifest(self, kernel: str, launches: int, keys: str = 'op = "relu"', count: str = "y.numel") -> Path:
        launch = f'[[launch]]\nkernel = "{kernel}"\ngrid = "ceil_div({count}, 256)"\nblock = 256\n'
        launch += f'args = ["y", "x", "i64({count})"]\n'
        return self.manifest(keys, f'source = "{self.relu_ptx.name}"', launch * launches)

    def timed(self, manifest: Path, seconds: float, *flags: object, **how: Any) -> Rate:
        """Starting and shrinking are no part of a short search's time."""
        seconds *= self.scale
        flags += ("--python", sys.executable, "--time", f"{round(1000 * seconds)}ms")
        return Rate(*(count / seconds for count in counts(self.warpfuzz("fuzz", manifest, *flags, **how))))

    def pytorch_rates(self, ops: Sequence[str], *processes: int) -> dict[str, dict[str, Rate]]:
        """By the number of processes, then by the op and the way of drawing cases."""
        device = "cuda" if self.device == "cuda" else "cpu"
        result = self.script("pytorch.py", "small", device, self.scale, ",".join(ops), *processes).result
        return {count: {name: Rate(*rate) for name, rate in rates.items()} for count, rates in result.items()}


def counts(ran: Ran) -> list[int]:
    """Passed cases, checked elements and emulated instructions."""
    targets = ran.result["targets"]
    emulated = [target["coverage"] for target in targets if target["device"] == "emu"]
    return [
        sum(target["cases"]["passed"] for target in targets),
        sum(target.get("elements_checked", 0) for target in targets),
        sum(coverage["warp_instructions"] for coverage in emulated),
    ]
