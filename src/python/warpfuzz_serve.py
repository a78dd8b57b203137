"""Serves one NumPy reference: `warpfuzz_serve.py FILE FUNCTION`, with a socket as standard input.

A message is a line of JSON, then the bytes of the arrays that it lists. mod.rs is the other side.
"""

from __future__ import annotations

import importlib.machinery
import importlib.util
import inspect
import json
import math
import os
import socket
import sys
import threading
import time
import traceback
from collections.abc import Callable, Mapping
from io import BufferedRWPair
from typing import Any

import numpy as np
from warpfuzz_bounds import Array, Estimator


class MisuseError(Exception):
    """The reference does not fit its op."""


def load(path: str, name: str) -> Callable[..., Any]:
    sys.path[0] = os.path.dirname(path)
    loader = importlib.machinery.SourceFileLoader("warpfuzz_reference", path)
    module = importlib.util.module_from_spec(importlib.machinery.ModuleSpec(loader.name, loader, origin=path))
    module.__file__ = path
    sys.modules[loader.name] = module
    loader.exec_module(module)
    function: Callable[..., Any] | None = getattr(module, name, None)
    if not callable(function):
        own = [key for key, value in vars(module).items() if inspect.isfunction(value)]
        raise MisuseError(f"its file has no function `{name}`; it has {', '.join(own) or 'none'}")
    return function


def read_array(stream: BufferedRWPair, dtype: str, shape: list[int]) -> Array:
    code = {"bool": "?", "bf16": "<u2"}.get(dtype) or f"<{dtype[0]}{int(dtype[1:]) // 8}"
    array = np.frombuffer(stream.read(math.prod(shape) * np.dtype(code).itemsize), code)
    if dtype == "bf16":
        array = (array.astype(np.uint32) << 16).view(np.float32)
    return (array.astype(np.float64) if array.dtype.kind == "f" else array).reshape(shape)


def call(function: Callable[..., Any], offered: dict[str, Any], inputs: list[str]) -> object:
    """Fills parameters by name. Those with other names take the remaining inputs in order."""
    try:
        parameters = list(inspect.signature(function).parameters.values())
    except ValueError:
        parameters = [inspect.Parameter("inputs", inspect.Parameter.VAR_POSITIONAL)]
    named = [parameter.name for parameter in parameters]
    spare = [name for name in inputs if name not in named]

    def take(name: str) -> object:
        # A copy, for the reference may write to it.
        return offered[name] if isinstance(offered[name], int) else np.array(offered[name])

    positional: list[object] = []
    keywords: dict[str, object] = {}
    for parameter in parameters:
        if parameter.kind == parameter.VAR_POSITIONAL:
            positional += map(take, spare)
            continue
        if parameter.kind == parameter.VAR_KEYWORD:
            keywords.update({name: take(name) for name in offered if name not in named})
            continue
        if parameter.name in offered:
            value = take(parameter.name)
        elif parameter.default is not parameter.empty:
            value = parameter.default
        elif spare:
            value = take(spare.pop(0))
        else:
            raise MisuseError(f"its parameter `{parameter.name}` is none of {', '.join(offered)}")
        if parameter.kind == parameter.KEYWORD_ONLY:
            keywords[parameter.name] = value
        else:
            positional.append(value)
    return function(*positional, **keywords)


def pick(result: object, outputs: list[dict[str, Any]], output: dict[str, Any]) -> Array:
    """One output of what the reference returned: flat, and in f64 or i64."""
    name, shape = output["name"], tuple(output["shape"])
    if isinstance(result, Mapping):
        result = result.get(name)
    elif len(outputs) > 1 or isinstance(result, tuple):
        if not isinstance(result, (tuple, list)) or len(result) != len(outputs):
            raise MisuseError(f"it must return ({', '.join(each['name'] for each in outputs)}) as a tuple or a dict")
        result = result[outputs.index(output)]
    array = np.asarray(result)
    if array.dtype.kind not in "fiub":
        raise MisuseError(f"it returned {result!r:.60} for `{name}`, which is no array of real numbers")
    only_used_rows = output["rows_used"] and array.ndim > 0 and array.shape[1:] == shape[1:] and array.shape <= shape
    if array.shape != shape and not only_used_rows and not (array.ndim == 0 and math.prod(shape) == 1):
        raise MisuseError(f"it returned shape {list(array.shape)} for `{name}`, which has shape {list(shape)}")
    if output["roundoff"] > 0:
        return array.astype(np.float64).ravel()
    if array.dtype.kind == "f" and not np.array_equal(array, array.astype(np.int64)):
        raise MisuseError(f"it returned fractions for `{name}`, which is {output['dtype']}")
    return array.astype(np.int64).ravel()


class Case:
    def __init__(self, function: Callable[..., Any], request: dict[str, Any], stream: BufferedRWPair) -> None:
        self.function = function
        self.request = request
        self.inputs = {each["name"]: read_array(stream, each["dtype"], each["shape"]) for each in request["inputs"]}
        self.floats = [name for name, array in self.inputs.items() if array.dtype.kind == "f"]
        self.compared = [output for output in request["outputs"] if output["compared"]]
        self.seen: dict[str, Array] = {}
        self.unknown: dict[str, Array] = {}
        for output in self.compared:
            self.seen["seen_" + output["name"]] = read_array(stream, output["dtype"], output["shape"])
            self.unknown[output["name"]] = read_array(stream, "bool", output["shape"]).ravel()

    def run(self, floats: list[Array]) -> object:
        offered = {**self.inputs, **dict(zip(self.floats, floats)), **self.request["sizes"], **self.seen}
        return call(self.function, offered, list(self.inputs))

    def answer(self) -> tuple[dict[str, Any], list[Array]]:
        """For each compared output, its values and their bounds."""
        floats = [self.inputs[name] for name in self.floats]
        events: list[str] = []
        with np.errstate(over="call", under="call", call=lambda kind, _: events.append(kind)):
            result = self.run(floats)
        arrays = []
        for output in self.compared:
            value = pick(result, self.request["outputs"], output)
            bound = self.bound(output, floats, value, bool(events)) if output["bounded"] else np.zeros(value.size)
            arrays += [value, bound]
        return {"lengths": [value.size for value in arrays[::2]]}, arrays

    def bound(self, output: dict[str, Any], floats: list[Array], value: Array, left_range: bool) -> Array:
        def evaluate(other: list[Array]) -> Array:
            try:
                return pick(self.run(other), self.request["outputs"], output).reshape(value.shape)
            except Exception:  # noqa: BLE001 - these inputs are ours, and the reference need not take them
                return np.full(value.shape, np.nan)

        estimator = Estimator(evaluate, floats, value, output["terms"], self.request["roundoff"], output["roundoff"])
        seen, unknown = self.seen["seen_" + output["name"]].ravel(), self.unknown[output["name"]]
        return estimator.bound(seen[: value.size], unknown[: value.size], left_range)


def complaint(error: BaseException, path: str) -> dict[str, Any]:
    if isinstance(error, MisuseError):
        return {"error": {"message": str(error)}}
    lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == path]
    text = str(error)
    if isinstance(error, SyntaxError) and error.filename == path:
        lines, text = [error.lineno], error.msg
    # Lone surrogates are not valid in JSON.
    message = f"it raised {type(error).__name__}: {text:.2000}".encode(errors="replace").decode()
    return {"error": {"message": message, "line": lines[-1] if lines else None}}


def end_with_parent(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(0.1)
    os._exit(1)


def main() -> None:
    path, name = sys.argv[1:]
    # The user's code gets none of the streams that the protocol needs.
    stream = socket.socket(fileno=os.dup(0)).makefile("rwb")
    for descriptor in range(3):
        os.dup2(os.open(os.devnull, os.O_RDWR), descriptor)
    threading.Thread(target=end_with_parent, args=(os.getppid(),), daemon=True).start()
    np.seterr(all="ignore")

    def send(reply: dict[str, Any], arrays: list[Array]) -> None:
        stream.write(json.dumps(reply).encode() + b"\n")
        stream.writelines(array.tobytes() for array in arrays)
        stream.flush()

    try:
        function = load(path, name)
    except BaseException as error:  # noqa: BLE001 - the user's code may raise anything, SystemExit too
        return send(complaint(error, path), [])
    send({"lengths": []}, [])
    for line in stream:
        case = Case(function, json.loads(line), stream)
        try:
            send(*case.answer())
        except MemoryError:
            send({"unchecked": "the Python reference ran out of memory"}, [])
        except BaseException as error:  # noqa: BLE001 - as above
            send(complaint(error, path), [])


if __name__ == "__main__":
    main()
