"""Puts what was learnt of a call into a manifest's keys. src/target/learnt.rs is the other side."""

from __future__ import annotations

import pickle
import re
from typing import Any

import torch
from torch import Tensor

from ..channel import Json
from ..stand_in_cuda import GPU
from ..torch_errors import REFUSALS
from ..user_code import MisuseError
from . import cost, kernelbench, script, shapes
from .call import Call, Input, type_name
from .dims import Dims
from .limits import find_limits, small_point
from .probe import Point, Prober

# These options are a manifest's keys as they are.
PLAIN_KEYS = ("layouts", "values", "precision", "refuses", "empty", "compare")


def open_call(source: Json) -> Call:
    if "solution" in source:
        return kernelbench.call_of(source["solution"], source["problem"])
    with open(source["parcel"], "rb") as file:
        return Call(**pickle.load(file).open())


def drop_unused_weights(prober: Prober, point: Point) -> None:
    """A reference that holds its own copy of a parameter cannot follow other values of it."""
    weights = [each for each in prober.call.inputs if each.owners]
    if not weights:
        return
    values = prober.values(point)
    by = [values[each.name].requires_grad_() for each in weights]
    copies = {name: each.clone() for name, each in values.items() if isinstance(each, Tensor)}
    outputs = [output.sum() for _, output in prober.run(values | copies) if output.requires_grad]
    gradients = torch.autograd.grad(outputs, by, allow_unused=True) if outputs else [None] * len(by)
    for each in (each for each, gradient in zip(weights, gradients) if gradient is None):
        for other in each.owners[1:]:
            other.data = each.owners[0].data
        prober.call.inputs[:] = [other for other in prober.call.inputs if other is not each]


def observe(prober: Prober, point: Point, mutated: list[str]) -> tuple[list[tuple[str, Any]], list[str]]:
    """The reference's outputs, and the inputs that it overwrites, which are outputs too."""
    on_meta = prober.takes_meta and prober.is_large(point)
    values = prober.values(point, on_meta=on_meta)
    runs = [values | {each.name: values[each.name].clone() for each in prober.call.inputs} for _ in range(2)]
    first, second = (prober.run(each) for each in runs)
    for path, output in (each for each in first if not isinstance(each[1], Tensor)):
        raise MisuseError(f"it returns {output!r:.60}{path and ' at '}{path}, which is no tensor")
    if not prober.has_reference or on_meta:
        return first, []
    if not all(a.shape == b.shape and a.allclose(b, equal_nan=True) for (_, a), (_, b) in zip(first, second)):
        raise MisuseError("it gives other results each time; if it is a module with dropout, call its `eval()`")
    return first, [name for name in mutated if name in values and runs[0][name]._version > 0]


def declared(each: Input) -> Json:
    return {"shape": each.shape, **({"dtype": type_name(each.dtype)} if each.dtype else {}), **each.keys}


def output_names(call: Call, count: int, written: list[str], dims: list[str]) -> list[str]:
    wanted = ["y"] if count == 1 else [f"y{number}" for number in range(count)]
    wanted += [f"new_{name}" for name in written]
    taken = [*dims, *(each.name.removeprefix("grad_") for each in call.inputs)]
    return [call.fresh(name, taken) for name in wanted]


def learn(request: Json, device: torch.device) -> Json:
    with GPU.pretending():
        call = open_call(request["source"])
    torch.manual_seed(0)
    if not call.inputs:
        raise MisuseError("it has no tensor among its arguments, so there is nothing to generate")
    prober, options = Prober(call, device, request["blind"]), call.options
    mutated = [call.aliases.get(name, name) for name in options.get("mutates", [])]
    found = Dims(prober)
    find_limits(found)
    base = small_point(found)
    drop_unused_weights(prober, base)
    outputs, written = observe(prober, base, mutated)
    if not outputs and not written:
        raise MisuseError("it returns no tensor; if it writes its result into an argument, name that in `mutates`")

    samples = [each for each in shapes.sample(prober, found.dims, base) if len(each[1]) == len(outputs)]
    inputs = {each.name: each for each in call.inputs}
    fitted = [None if prober.is_blind else shapes.fit(samples, number) for number in range(len(outputs))] + [
        inputs[name].shape for name in written
    ]
    dtypes = [None if output.dtype == prober.real else output.dtype for _, output in outputs]
    dtypes += [inputs[name].dtype for name in written]
    names = output_names(call, len(outputs), written, list(found.dims))
    known = [shape for shape in fitted if shape is not None]
    has_floats = any(dtype is None or dtype.is_floating_point for dtype in dtypes)
    backward = [each.name for each in call.inputs if each.requires_grad and prober.has_reference and has_floats]

    op = {
        "name": request["op"],
        "dims": list(found.dims),
        "params": {name: each.declared for name, each in call.parameters.items()},
        "defaults": {name: found.example[name] for name in found.dims},
        "inputs": {each.name: declared(each) for each in call.inputs},
        "outputs": {
            name: ({"any_shape": True} if shape is None else {"shape": shape}) | {"dtype": dtype and type_name(dtype)}
            for name, shape, dtype in zip(names, fitted, dtypes)
        },
        "work": cost.work(prober, found.dims, base, [each.shape for each in call.inputs] + known),
    }
    can_cut = len(known) == len(fitted) and not written and "prepare" not in options
    accumulator, precision = options.get("accumulator"), options.get("precision")
    spec = {
        "op": op,
        "dtypes": [type_name(dtype) for dtype in options.get("dtypes", [call.dtype])],
        "layouts": ["contiguous", "strided", "offset"],
        "empty": any(dim.example == 0 for dim in found.dims.values()),
        "require": prober.requires,
        "backward": backward,
        "mutates": [re.sub(r"(?<=^grad_).+", lambda own: call.aliases.get(own[0], own[0]), name) for name in mutated],
        "separable": cost.separable(prober, found.dims, base, known) if can_cut else [],
        "valid_if_cpu": prober.has_reference,
        "accumulator": {type_name(key): type_name(value) for key, value in accumulator.items()}
        if isinstance(accumulator, dict)
        else accumulator and type_name(accumulator),
    }
    spec |= {key: list(own) if isinstance(own, set) else own for key, own in options.items() if key in PLAIN_KEYS}
    if isinstance(precision, dict):
        spec["precision"] = {type_name(key): own for key, own in precision.items()}
    binding = {"inputs": list(inputs), "returned": len(outputs), "written": written, "blind": prober.is_blind}
    return {
        "spec": spec,
        "binding": binding,
        "has_example": any(each.example for each in call.inputs),
        "has_reference": prober.has_reference,
        "has_prepare": "prepare" in options,
        "script": script_of(call, request["source"], [path for path, _ in outputs], written),
    }


def script_of(call: Call, source: Json, paths: list[str], written: list[str]) -> Json | None:
    """`None` if the callables cannot be put into a short script."""
    try:
        made = (
            kernelbench.sources(call, source["solution"], source["problem"]) if "solution" in source else (None, None)
        )
        fn = script.expression(call, call.fn, made[0], paths, written)
        reference = call.reference and script.expression(call, call.reference, made[1], paths, written)
    except (*REFUSALS, TypeError, pickle.PicklingError):
        return None
    return {"call": fn, "reference": reference, "folders": script.folders(f"{fn} {reference}")}
