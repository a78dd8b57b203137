"""Measures warpfuzz beside its baselines, in one run on one machine, and prints a Markdown table.

The baselines need PyTorch, Hypothesis, numba, nvcc and compute-sanitizer. A row that cannot run
says why, and the others go on. docs/speed.md explains each row.
"""

from __future__ import annotations

import argparse
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from bench import CORES, HERE, Bench, Rate, counts, working
from runs import Failed

OPS = ["max_pool1d", "softmax", "index_select"]
HUGE = (32768, 65537)
SMALL_RELU = 'op = "relu"\nrequire = ["rows <= 128", "cols <= 64"]'

# The work, warpfuzz's figure, the baseline's, and their ratio.
Row = tuple[str, object, object, float]


def small(bench: Bench) -> Iterator[Row]:
    # The driver compiles each kernel once, and keeps it.
    bench.warpfuzz("fuzz", *(HERE / f"{op}.toml" for op in OPS), "--device", bench.device, "--cases", 1)
    baselines = bench.pytorch_rates(OPS, 1, len(CORES))
    for op in OPS:
        ours = bench.fuzz([op], bench.device, 300_000)
        for count, rates in baselines.items():
            for way, name in (("hypothesis", "Hypothesis"), ("bare", "bare loop")):
                theirs = rates[f"{op} {way}"]
                yield f"Small `{op}`", ours, f"{name} ×{count}: {theirs}", ours.cases / theirs.cases


def python(bench: Bench) -> Iterator[Row]:
    ours = bench.timed(HERE / "python.toml", 6, "--device", "cuda" if bench.device == "cuda" else "cpu")
    theirs = bench.pytorch_rates(["softmax"], 1)["1"]["softmax hypothesis"]
    yield "Small `softmax`, as a Python target", ours, f"Hypothesis ×1: {theirs}", ours.cases / theirs.cases


def batches(bench: Bench) -> Iterator[Row]:
    """With only slack, or only sinks, each case runs alone."""
    function, flags = f'"{HERE / "relu.py"}:relu"', ["--device", "cuda", "--gpu-only"]
    op = 'require = ["rows <= 128", "cols <= 64"]\nop = {name = "own", dims = ["rows", "cols"], '
    op += 'inputs.x = ["rows", "cols"], outputs.y = ["rows", "cols"]'
    overrun = bench.relu_manifest("relu", 1, SMALL_RELU, "y.numel + (cols == 33 ? 1024 : 0)")
    for work, manifest, guards, status in [
        ("A NumPy reference", bench.relu_manifest("relu", 1, f"{op}, reference = {function}}}"), "slack", 0),
        ("A PyTorch reference", bench.manifest(f"{op}}}", f"python = {function}", f"cpu = {function}"), "slack", 0),
        ("A kernel that has faulted", overrun, "sink", 1),
    ]:
        ours, alone = (bench.timed(manifest, 3, *flags, *more, status=status) for more in ([], ["--guards", guards]))
        yield work, ours, f"one at a time: {alone}", ours.cases / alone.cases


def launcher(bench: Bench) -> Iterator[Row]:
    call = bench.manifest(SMALL_RELU, f'source = "{HERE / "relu.cu"}"', 'call = "launch_relu(y, x, y.numel)"')
    both = call, bench.relu_manifest("relu", 1, SMALL_RELU)
    ours, plain = (bench.timed(manifest, 3, "--device", bench.device) for manifest in both)
    yield "Small `relu`, from a launcher", ours, f"from `[[launch]]`: {plain}", ours.cases / plain.cases


def huge(bench: Bench) -> Iterator[Row]:
    rows, cols = HUGE
    warm, ran = bench.warm(rows, cols, watch_memory=True)
    cold = bench.warpfuzz("check", "relu", "--device", "cuda", "--strict", "--set", f"rows={rows}", f"cols={cols}")
    theirs = bench.script("pytorch.py", "huge", "cuda", rows * cols, watch_memory=True)
    ours = f"{warm:.3f} s warm, {max(ran.memory) >> 20} MiB; a whole `check`: {cold.seconds:.2f} s"
    baseline = f"PyTorch: {theirs.result:.1f} s, {max(theirs.memory) >> 20} MiB"
    yield f"`relu` on {rows * cols:,} elements", ours, baseline, theirs.result / warm


def tiles(bench: Bench) -> Iterator[Row]:
    streamed = bench.warm(*HUGE)[0]
    for op in ("relu", "softmax", "layer_norm"):
        ours = bench.warm(*HUGE, op, is_tiled=True)[0]
        yield (
            f"`{op}` past 2^31 elements, in tiles",
            f"{ours:.3f} s warm",
            f"`relu` with none: {streamed:.3f} s",
            streamed / ours,
        )


def guarded(bench: Bench) -> Iterator[Row]:
    """The kernel's time is what more launches of it add to a case."""
    side, launches = 1 << 13, 2000
    once, often = (bench.warm(side, side, bench.relu_manifest("relu", count))[0] for count in (1, 1 + launches))
    ours, args = (often - once) / launches, ("unguarded.py", bench.relu_ptx, side * side)
    plain = bench.script(*args, launches).result
    work, baseline = "A kernel of 2^26 elements", f"unguarded: {plain * 1e6:.0f} µs"
    yield work, f"{ours * 1e6:.0f} µs; its whole case: {once * 1e3:.1f} ms", baseline, ours / plain
    sanitized = bench.script(*args, 10, under=["compute-sanitizer"]).result
    yield work, f"(compute-sanitizer: {sanitized * 1e6:,.0f} µs)", baseline, sanitized / plain


def shrink(bench: Bench) -> Iterator[Row]:
    manifest, times = bench.relu_manifest("relu_overrun", 1), []
    for seed in (1, 2, 3):
        flags = ["--device", "cuda", "--gpu-only", "--fail-fast", "--seed", seed, "--corpus", f"found-{seed}"]
        [finding] = bench.warpfuzz("fuzz", manifest, *flags, status=1).result["targets"][0]["findings"]
        if finding["kind"] != "out-of-bounds" or set(finding["dims"].values()) != {1}:
            raise Failed(f"the finding is not the smallest overrun:\n{finding['diagnostic']}")
        times.append(finding["shrink_seconds"])
    attempt, ours = bench.script("unguarded.py", bench.relu_ptx, 1, 0).seconds, statistics.median(times)
    figure = f"{ours:.2f} s (at worst {max(times):.2f} s)"
    yield "An overrun, shrunk and explained", figure, f"one process up to a fault: {attempt:.2f} s", ours / attempt


def emulator(bench: Bench) -> Iterator[Row]:
    ours = bench.fuzz(["index_select"], "emu", 20_000, "--jobs", 1, cores=CORES[:1])
    under = ["env", "NUMBA_ENABLE_CUDASIM=1"]
    theirs = Rate(*bench.script("simulator.py", 4 * bench.scale, under=under, cores=CORES[:1]).result)
    yield "Emulated `index_select`, one core", ours, f"numba's simulator: {theirs}", ours.cases / theirs.cases


def cores(bench: Bench) -> Iterator[Row]:
    """Separate campaigns share nothing, so they show what the machine's cores are worth."""

    def on_one(core: int) -> Rate:
        return bench.fuzz(OPS, "emu", 2000, "--jobs", 1, cores=[core])

    one, together = on_one(CORES[0]), bench.fuzz(OPS, "emu", 2000 * len(CORES))
    with ThreadPoolExecutor(len(CORES)) as pool:
        apart = Rate(*map(sum, zip(*pool.map(on_one, CORES))))
    yield f"Three emulated ops, {len(CORES)} cores", together, f"one core: {one}", together.cases / one.cases
    yield f"The same as {len(CORES)} campaigns", apart, f"one core: {one}", apart.cases / one.cases


def memory(bench: Bench) -> Iterator[Row]:
    for device in dict.fromkeys([bench.device, "emu"]):
        flags = ["--device", device, "--time", f"{round(8000 * bench.scale)}ms", "--max-memory", "1GiB"]
        ran = bench.warpfuzz("fuzz", *OPS, *flags, watch_memory=True)
        quarter = len(ran.memory) // 4
        early, late = (max(ran.memory[at * quarter :][:quarter]) >> 20 for at in (1, 3))
        work = f"Peak memory on `{device}`, {ran.seconds:.0f} s, {counts(ran)[0]:,} cases"
        yield work, f"last quarter: {late} MiB", f"second quarter: {early} MiB", late / early


def tenfold(bench: Bench) -> Iterator[Row]:
    rows, cols = (3000, 65537) if bench.device == "cuda" else (100, 1025)
    few, many = (bench.warm(count, cols)[0] for count in (rows, 10 * rows))
    yield f"{10 * rows * cols:,} elements", f"{many:.3f} s", f"a tenth: {few:.3f} s", many / few

    def replay(files: int) -> float:
        for number in range(files):
            bench.case(f"corpus-{files}/{number}", 1 + number % 8, 1 + number % 61, number)
        return working(bench.warpfuzz("replay", f"corpus-{files}", "--device", bench.device, "--gpu-only", "--strict"))

    few, many = replay(1000), replay(10_000)
    yield "Replaying 10,000 files", f"{many:.2f} s", f"a tenth: {few:.2f} s", many / few


ROWS: dict[str, Callable[[Bench], Iterator[Row]]] = {
    row.__name__: row
    for row in (small, huge, tiles, guarded, shrink, emulator, cores, memory, tenfold, python, batches, launcher)
}
NEED_A_GPU = {"huge", "tiles", "guarded", "shrink", "batches"}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=Path, help="the warpfuzz executable")
    parser.add_argument("--rows", nargs="+", choices=ROWS, help="the default is all that the device allows")
    parser.add_argument("--scale", type=float, default=1, help="multiplies each duration")
    parser.add_argument("--device", choices=["cuda", "emu"], default="cuda")
    args = parser.parse_args()
    names = args.rows or [name for name in ROWS if args.device == "cuda" or name not in NEED_A_GPU]
    status = 0
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(args.binary.resolve(), args.device, args.scale, Path(folder))
        device = bench.warpfuzz("check", "relu", "--device", args.device).result["device_name"]
        info = Path("/proc/cpuinfo").read_text().splitlines()
        processor = next((line.partition(": ")[2] for line in info if line.startswith("model name")), "unknown")
        print(f"{device}; {len(CORES)} × {processor}\n\n| Work | warpfuzz | Baseline | Ratio |\n|---|---|---|--:|")
        for name in names:
            start = time.perf_counter()
            try:
                for work, ours, theirs, ratio in ROWS[name](bench):
                    print(f"| {work} | {ours} | {theirs} | {ratio:,.{2 if ratio < 10 else 1}f} |", flush=True)
            except (Failed, OSError, LookupError, ValueError) as why:
                print(f"{name}: not measured: {why}", file=sys.stderr)
                status = 1
            print(f"{name}: {time.perf_counter() - start:.0f} s", file=sys.stderr)
    return status


if __name__ == "__main__":
    try:
        sys.exit(main())
    except (Failed, OSError) as why:
        sys.exit(f"error: {why}")
