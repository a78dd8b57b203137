"""`warpfuzz.check`. This side only packs the call up. A worker learns what it takes, and runs it."""

from __future__ import annotations

import collections
import contextlib
import difflib
import os
import pickle
import re
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from types import FrameType
from typing import TYPE_CHECKING, Any

from ._arguments import Example, Parameter, TensorSpec
from ._results import Finding, NoDevice, NotChecked, Report
from ._server import SERVER

if TYPE_CHECKING:
    import torch

# Options that mean what the flags do, and those that mean what a manifest's keys do.
FLAGS = ("cases", "time", "seed", "device", "max_memory", "corpus", "timeout")
LISTS = ("dtypes", "layouts", "values", "precision", "require", "mutates", "refuses")
KEYS = (*LISTS, "accumulator", "compare", "empty", "prepare")


@dataclass
class Session:
    """What pytest tells `check`, and learns from it."""

    root: Path | None = None
    # The running test's file, and the rest of its node ID.
    test: tuple[Path, str] | None = None
    # Flags that go before a check's own, and those that it gets if it has none.
    overrides: dict[str, str] = field(default_factory=dict)
    defaults: dict[str, str] = field(default_factory=dict)
    # For each check, a line for the summary.
    lines: list[str] = field(default_factory=list)
    checks: collections.Counter[str] = field(default_factory=collections.Counter)
    # When each of the user's files was last changed, as of the previous check.
    stamps: dict[str, float] = field(default_factory=dict)


SESSION = Session()


def check(
    fn: Callable[..., Any],
    reference: Callable[..., Any] | None,
    args: Sequence[Any],
    kwargs: Mapping[str, Any] | None = None,
    **options: Any,
) -> Report:
    """Replays this test's saved cases, then searches for arguments on which `fn` and `reference` differ.

    A tensor among `args` and `kwargs` stands for tensors like it. `fn` runs in another process, on the GPU, and
    `reference` on the CPU in float64.

    The options `cases`, `time`, `seed`, `device`, `max_memory`, `corpus` and `timeout` mean what the command's flags
    do. `dtypes`, `layouts`, `values`, `precision`, `accumulator`, `compare`, `empty`, `require`, `mutates`, `refuses`
    and `prepare` mean what a manifest's keys do.

    Raises `Finding` if a case fails, `NotChecked` if too little could run, and `ValueError` for a mistake in the call.
    """
    __tracebackhide__ = True
    validate(fn, reference, args, options)
    caller, here = sys._getframe(1), Path.cwd()
    root = next(
        (folder for folder in [SESSION.root or here, *(SESSION.root or here).parents] if (folder / ".git").exists()),
        None,
    )
    root = root or SESSION.root or here
    name, op = identity(caller, fn, root)
    flags = SESSION.defaults | {key: str(options[key]) for key in FLAGS if options.get(key) is not None}
    flags |= {"corpus": os.path.abspath(flags["corpus"])} if "corpus" in flags else {}
    flags = {key: value for key, value in flags.items() if key != "cases" or "time" not in SESSION.overrides}
    words = [f"--{key.replace('_', '-')}={value}" for key, value in (flags | SESSION.overrides).items()]

    with tempfile.NamedTemporaryFile(prefix="warpfuzz-", suffix=".pickle") as file:
        parcel = packed(fn, reference, args, kwargs or {}, options, caller)
        pickle.dump(parcel, file)
        file.flush()
        reply = SERVER.ask(
            {"name": name, "op": op, "parcel": file.name, "flags": words}, root, has_changed(parcel.files)
        )
    return conclude(name, reply, root)


def validate(fn: object, reference: object, args: object, options: Mapping[str, object]) -> None:
    __tracebackhide__ = True
    if "warpfuzz.worker.torch_runner" in sys.modules:
        raise RuntimeError("warpfuzz.check ran while its worker imported this file: call it from a function")
    for key in options.keys() - {*FLAGS, *KEYS}:
        near = "".join(f"; did you mean `{other}`?" for other in difflib.get_close_matches(key, [*FLAGS, *KEYS], 1))
        raise TypeError(f"warpfuzz.check has no option `{key}`{near}")
    if not callable(fn) or not (reference is None or callable(reference)):
        raise TypeError("warpfuzz.check takes a callable, then a callable or None, then the arguments")
    if not isinstance(args, (tuple, list)):
        raise TypeError(f"warpfuzz.check takes the arguments as a tuple, as in (x,), and not a {type(args).__name__}")


def identity(caller: FrameType, fn: object, root: Path) -> tuple[str, str]:
    """What case files call this check, and the corpus folder for them. Both stay the same from run to run."""
    own_name = getattr(fn, "__name__", type(fn).__name__).strip("<>")
    script = Path(caller.f_code.co_filename)
    script = script.absolute() if "__file__" in caller.f_globals else root / "interactive"
    file, test = SESSION.test or (script, own_name)
    name = f"{Path(os.path.relpath(file, root)).as_posix()}::{test}"
    # A cell or a loop that checks one function again goes on with the same cases. In a test each check is another.
    if SESSION.test or file.name != "interactive":
        SESSION.checks[name] += 1
    op = re.sub(r"\W", "_", test.partition("[")[0].rpartition("::")[2], flags=re.ASCII)[:60]
    op = op if op.isidentifier() and op not in ("dtype", "null", "true", "false", "inf") else f"op_{op}"
    return name + (f"#{count}" if (count := SESSION.checks[name]) > 1 else ""), op


def packed(
    fn: object,
    reference: object,
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    options: Mapping[str, Any],
    caller: FrameType,
) -> Any:
    __tracebackhide__ = True
    import torch
    from torch.utils._pytree import tree_map_only

    from ._pickling import Parcel

    # A tensor that is passed twice is one input.
    examples: dict[int, Example] = {}
    template = tree_map_only(
        torch.Tensor, lambda each: examples.setdefault(id(each), example_of(each)), (tuple(args), dict(kwargs))
    )
    named = [(name, examples.get(id(value), value)) for name, value in caller.f_locals.items()]
    keys = {key: options[key] for key in KEYS if options.get(key) is not None}
    keys |= {key: [keys[key]] for key in LISTS if key in keys and not isinstance(keys[key], (list, tuple, set, dict))}
    call = {"fn": fn, "reference": reference, "template": template, "options": keys}
    call["variables"] = {name: value for name, value in named if isinstance(value, (Example, TensorSpec, Parameter))}
    try:
        return Parcel.of(call, [sys.modules.get(caller.f_globals.get("__name__", "")), *caller.f_globals.values()])
    except (pickle.PicklingError, TypeError, AttributeError) as error:
        advice = "define it at the top of a module that can be imported"
        raise ValueError(f"warpfuzz.check cannot send a function to its worker ({error}): {advice}") from error


def example_of(tensor: torch.Tensor) -> Example:
    import torch

    values = tensor.detach()
    if tensor.layout != torch.strided or tensor.is_complex() or tensor.is_nested:
        raise ValueError("warpfuzz.check takes dense tensors of real numbers")
    if tensor.is_meta or tensor.numel() == 0:
        values = torch.zeros(1, dtype=tensor.dtype)
    elif tensor.is_floating_point() and tensor.element_size() > 1:
        values = torch.stack([values.min(), values.max()])
    return Example(tuple(tensor.shape), tensor.dtype, tensor.requires_grad, values.to("cpu", copy=True))


def has_changed(files: Mapping[str, str]) -> bool:
    """Whether a file was edited since an earlier check, so that a warm worker would hold its old code."""
    changed = False
    for file in files.values():
        with contextlib.suppress(OSError):
            stamp = os.stat(file).st_mtime
            changed |= SESSION.stamps.get(file, stamp) != stamp
            SESSION.stamps[file] = stamp
    return changed


def conclude(name: str, reply: dict[str, Any], root: Path) -> Report:
    __tracebackhide__ = True
    print(reply["text"])
    SESSION.lines.append(f"{name}: {reply['summary']}")
    if reply["findings"]:
        first = reply["findings"][0]
        text = "\n\n".join(finding["diagnostic"] for finding in reply["findings"])
        raise Finding(text, first["kind"], first["dims"], first["file"] and root / first["file"])
    if reply["status"] == 2:
        raise ValueError(reply["problem"])
    if reply["status"]:
        raise (NoDevice if reply["no_device"] else NotChecked)(reply["problem"])
    return Report(*(reply["cases"][count] for count in ["passed", "partial", "skipped"]))
