"""A call as the user gave it, with a name for each thing that a case supplies."""

from __future__ import annotations

import collections
import contextlib
import dataclasses
import inspect
import keyword
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_flatten_with_path, tree_leaves, tree_unflatten

from ..._arguments import Example, Parameter, TensorSpec, stored
from ..channel import Json
from ..placing import Promoting, module_of, placed
from ..stand_in_cuda import GPU
from ..torch_memory import DTYPES
from ..torch_target import checked_input
from ..user_code import NOTHING, MisuseError, signature_of

RESERVED = {"dtype", "device", "null", "true", "false", "inf", "torch", "F", "reference", "got", "want", "run", "i"}
FORMULA_NAME = re.compile(r"(?<![\w.])[A-Za-z_]\w*(?![\w.(])")
# With their gradients, more parameters would pass a manifest's limit of 32 tensors.
MAX_TENSORS = 28


@dataclass
class Input:
    name: str
    # A formula for each axis. Each axis of an example starts as a dim of its own.
    shape: list[str]
    # `None` follows the case's.
    dtype: torch.dtype | None
    requires_grad: bool
    # As in a manifest.
    keys: Json = field(default_factory=dict)
    example: Example | None = None
    # The modules' parameters that it stands for.
    owners: list[Tensor] = field(default_factory=list)

    @property
    def is_float(self) -> bool:
        return self.dtype is None or self.dtype.is_floating_point


def type_name(dtype: object) -> str:
    """A type as a manifest spells it."""
    if isinstance(dtype, str):
        return dtype
    for name in (name for name, own in DTYPES.items() if own == dtype):
        return name
    raise MisuseError(f"warpfuzz has no tensors of {dtype}; it has {', '.join(DTYPES)}")


def leaves_of(result: object, path: str = "") -> Iterator[tuple[str, object]]:
    """The values in a nested result, each with the Python that picks it out. A `None` is no output."""
    if isinstance(result, Mapping):
        for key in sorted(result, key=str):
            yield from leaves_of(result[key], f"{path}[{key!r}]")
    elif isinstance(result, (tuple, list)) and not isinstance(result, torch.Size):
        for position, each in enumerate(result):
            yield from leaves_of(each, f"{path}[{position}]")
    elif dataclasses.is_dataclass(result):
        for each in dataclasses.fields(result):
            yield from leaves_of(getattr(result, each.name), f"{path}.{each.name}")
    elif result is not None:
        yield path, result


def positional_names(code: object) -> list[str]:
    with contextlib.suppress(ValueError, TypeError):
        kinds = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)
        return [name for name, each in signature_of(code).parameters.items() if each.kind in kinds]
    return []


def paired_parameters(own: nn.Module, other: nn.Module | None) -> list[tuple[str, list[Tensor]]]:
    """Each parameter of `own`, with the one of `other` that it matches by name or, failing that, by position."""
    ours, theirs = dict(own.named_parameters()), dict(other.named_parameters()) if other else {}
    if not theirs:
        return [(name, [each]) for name, each in ours.items()]
    matches = [theirs[name] for name in ours] if ours.keys() == theirs.keys() else list(theirs.values())
    if [each.shape for each in ours.values()] != [each.shape for each in matches]:
        shapes = [{name: list(each.shape) for name, each in table.items()} for table in (ours, theirs)]
        raise MisuseError(f"the two modules' parameters match neither by name nor in order: {shapes[0]}, {shapes[1]}")
    return [(name, [each, match]) for (name, each), match in zip(ours.items(), matches)]


class Call:
    """`template` holds the positional and the keyword arguments. `variables` are the caller's names for them."""

    def __init__(
        self, fn: Any, reference: Any, template: Any, options: Json, variables: Json, has_weights: bool = True
    ) -> None:
        self.fn, self.reference, self.template, self.options = fn, reference, template, options
        self.inputs: list[Input] = []
        self.parameters: dict[str, Parameter] = {}
        # The name of each generated argument by its `id`, and by every name that `mutates` may use for it.
        self.names: dict[int, str] = {}
        self.aliases: dict[str, str] = {}
        leaves, self.structure = tree_flatten_with_path(template)
        self.leaves = [leaf for _, leaf in leaves]
        self.modules = [module for each in [fn, reference, *self.leaves] if (module := module_of(each))]

        tensors = [leaf for leaf in self.leaves if isinstance(leaf, (Example, TensorSpec))]
        formulas = [str(each) for spec in tensors if isinstance(spec, TensorSpec) for each in formulas_of(spec)]
        mentioned = list(dict.fromkeys(name for formula in formulas for name in FORMULA_NAME.findall(formula)))
        types = [dtype for spec in tensors if isinstance(dtype := spec.dtype, torch.dtype) and dtype.is_floating_point]
        self.dtype = collections.Counter(types).most_common(1)[0][0] if types else torch.float32
        for path, leaf in leaves:
            if isinstance(leaf, (Example, TensorSpec, Parameter)) and id(leaf) not in self.names:
                candidates = self.names_at(path) + [name for name, value in variables.items() if value is leaf]
                name = self.fresh(next(iter(candidates), "arg"), [] if isinstance(leaf, Parameter) else mentioned)
                self.names[id(leaf)] = name
                self.aliases = dict.fromkeys(candidates, name) | self.aliases | {name: name}
                self.add(name, leaf)
        self.named_dims = [name for name in mentioned if name not in self.parameters]
        if has_weights and reference is not None and (module := module_of(fn)):
            self.add_weights(paired_parameters(module, module_of(reference)))

    def names_at(self, path: Any) -> list[str]:
        """What the two functions call the argument at this place in the template."""
        side, place, *inner = (dataclasses.astuple(key)[0] for key in path)
        lists = [positional_names(self.fn), positional_names(self.reference)]
        stems = [place] if side else [names[place] for names in lists if place < len(names)]
        return ["_".join(map(str, [stem, *inner])) for stem in stems]

    def fresh(self, wanted: str, avoided: list[str]) -> str:
        name = re.sub(r"^(?=\d)|\W", "_", wanted, flags=re.ASCII)[:48] or "arg"
        taken = {*RESERVED, *avoided, *self.parameters, *(each.name for each in self.inputs)}
        while name in taken or keyword.iskeyword(name):
            name += "_"
        return name

    def add(self, name: str, leaf: Example | TensorSpec | Parameter) -> None:
        if isinstance(leaf, Parameter):
            self.parameters[name] = leaf
            return
        dtype = getattr(torch, leaf.dtype) if isinstance(leaf.dtype, str) else leaf.dtype
        type_name(dtype or self.dtype)
        own = None if dtype == self.dtype else dtype
        if isinstance(leaf, TensorSpec):
            self.inputs.append(Input(name, list(map(str, leaf.shape)), own, leaf.requires_grad, dict(leaf.keys)))
        else:
            axes = [f"{name}_axis{axis}" for axis in range(len(leaf.shape))]
            self.inputs.append(Input(name, axes, own, leaf.requires_grad, example=leaf))

    def add_weights(self, pairs: list[tuple[str, list[Tensor]]]) -> None:
        """They keep their shapes, since a module may hold its sizes elsewhere too."""
        for name, owners in pairs:
            first = owners[0]
            used = sum(1 + each.requires_grad for each in self.inputs)
            if first.is_floating_point() and used + 1 + first.requires_grad <= MAX_TENSORS:
                name = self.fresh(name.replace("_orig_mod.", ""), self.named_dims)
                dtype, shape = None if first.dtype == self.dtype else first.dtype, list(map(str, first.shape))
                self.inputs.append(Input(name, shape, dtype, first.requires_grad, {"contiguous": True}, owners=owners))
                self.aliases[name] = name
            else:
                for other in owners[1:]:
                    other.data = first.data

    def value_of(self, leaf: object, values: Json) -> object:
        if id(leaf) not in self.names:
            return leaf
        value = values[self.names[id(leaf)]]
        if isinstance(leaf, Parameter) and leaf.choices:
            return next(each for each in leaf.choices if (stored(each), type(stored(each))) == (value, type(value)))
        return value

    def arguments(self, values: Json) -> Any:
        return tree_unflatten([self.value_of(leaf, values) for leaf in self.leaves], self.structure)

    def placing(self, values: Json, is_reference: bool) -> contextlib.AbstractContextManager[None]:
        weights = {id(owner): values[each.name] for each in self.inputs for owner in each.owners}
        floats = [own for own in DTYPES.values() if own.is_floating_point] if is_reference else [self.dtype]
        return placed(self.modules, weights, values["device"], dict.fromkeys(floats, values["dtype"]))

    def run(self, code: Any, values: Json, is_reference: bool) -> list[tuple[str, object]]:
        """`values` has each input and parameter by name, and the `device` and `dtype` of the case."""
        device, dtype = values["device"], values["dtype"]
        args, kwargs = self.arguments(values)
        with (
            self.placing(values, is_reference) if self.modules else NOTHING,
            Promoting(device, dtype) if is_reference else GPU.pretending(),
        ):
            result = code(*args, **kwargs)
        return [
            (path, torch.tensor(each, dtype=dtype if isinstance(each, float) else None, device=device))
            if isinstance(each, (int, float))
            else (path, each)
            for path, each in leaves_of(result)
        ]

    def prepare(self, values: Json) -> dict[str, Tensor]:
        """`prepare` takes the call's arguments. It returns the positional ones, or a dict of those that it changes."""
        args, kwargs = self.arguments(values)
        prepare = self.options["prepare"]
        accepted = signature_of(prepare).parameters
        takes_any = any(each.kind == each.VAR_KEYWORD for each in accepted.values())
        result = prepare(*args, **{name: each for name, each in kwargs.items() if takes_any or name in accepted})
        if isinstance(result, Mapping):
            aliases = self.aliases | dict(
                zip(positional_names(prepare), map(self.names.get, map(id, self.template[0])))
            )
            for name in result.keys() - aliases.keys():
                raise MisuseError(f"`prepare` returned `{name}`, which is none of {', '.join(self.aliases)}")
            changed = {aliases[name]: each for name, each in result.items()}
        else:
            # One that returns nothing has changed its arguments in place.
            returned = args if result is None else [result] if isinstance(result, Tensor) else result
            if not isinstance(returned, (tuple, list)) or len(returned) != len(args):
                raise MisuseError(f"`prepare` must return all {len(args)} positional arguments, or a dict by name")
            places = map(self.names.get, map(id, tree_leaves(self.template[0])))
            changed = dict(zip(places, tree_leaves(tuple(returned))))
        inputs = {each.name: changed.get(each.name, values[each.name]) for each in self.inputs}
        return {name: checked_input(name, each, values[name]) for name, each in inputs.items()}


def formulas_of(spec: TensorSpec) -> list[object]:
    bounds = [*spec.keys.get("range", []), spec.keys.get("offsets")]
    return [each for each in [*spec.shape, *bounds] if isinstance(each, str)]
