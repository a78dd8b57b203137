"""A Python target: its callable, its reference, and how each gets its arguments."""

from __future__ import annotations

import linecache
import sys
import types
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor

from .channel import Json
from .placing import module_of, placed, writable
from .torch_memory import DTYPES
from .user_code import NOTHING, MisuseError, bind, load, split

Code = Callable[[Json], Any]
# The file name of a `call` or `context` expression.
MANIFEST = "the manifest"
SET_UP: dict[str, Json] = {}


def checked_input(name: str, made: object, generated: Tensor) -> Tensor:
    """What `prepare` made of an input."""
    if not isinstance(made, Tensor) or made.shape != generated.shape:
        what = f"shape {list(made.shape)}" if isinstance(made, Tensor) else f"{made!r:.60}"
        raise MisuseError(f"`prepare` returned {what} for `{name}`, which has shape {list(generated.shape)}")
    return made.detach().to(generated.device, generated.dtype)


def tiled(gradient: Tensor, output: Tensor) -> Tensor:
    """An output of any shape gets its gradient by repeating a short one."""
    repeats = -(-output.numel() // len(gradient))
    return gradient.repeat(repeats)[: output.numel()].view(output.shape)


def run_setup(text: str) -> Json:
    """The names that a manifest's expressions see."""
    if text not in SET_UP:
        # Triton reads a kernel's source, and an op can be registered only once in a process.
        module = types.ModuleType(f"setup_{len(SET_UP)}")
        module.__dict__.update(torch=torch, F=torch.nn.functional, __file__=f"the manifest's {module.__name__}")
        file, sys.modules[module.__name__] = str(module.__file__), module
        linecache.cache[file] = (len(text), None, f"{text}\n".splitlines(True), file)
        exec(compile(text, file, "exec", dont_inherit=True), vars(module))  # noqa: S102 - a manifest is code
        SET_UP[text] = vars(module)
    return SET_UP[text]


class Target:
    code: Code
    cpu: Code | None
    context: Code | None

    def __init__(self, spec: Json) -> None:
        self.spec = spec
        self.inputs: dict[int, str] = dict(spec["inputs"])
        self.outputs: dict[int, str] = dict(spec["outputs"])
        self.given = [name for index, name in self.inputs.items() if index < spec["own"]]
        self.returned = [name for index, name in self.outputs.items() if index < spec["own"]]
        self.any_shape = {self.outputs[index] for index in spec["any_shape"]}
        self.firsts = [f"{dim}_first" for dim in spec["sizes"][: spec["dims"]]]
        # How many cases the reference has been shown first, and whether it turned one down.
        self.screened, self.has_invalid = 0, False
        self.load()

    def load(self) -> None:
        spec = self.spec
        self.names = run_setup(spec["setup"] or "")
        self.code = self.compile(spec["code"])
        self.cpu = spec["cpu"] and self.compile(spec["cpu"])
        self.context = spec["context"] and self.compile({"expression": spec["context"]})
        self.preparer = spec["prepare"] and self.compile(spec["prepare"])

    @staticmethod
    def files(spec: Json) -> list[str] | None:
        """The user's own files. `None` stands for all that are not installed."""
        codes = [spec["code"], spec["cpu"], spec["prepare"]]
        return None if spec["learnt"] else [code["function"][0] for code in codes if code and "function" in code]

    def compile(self, source: Json) -> Code:
        if "expression" in source:
            code = compile(f"({source['expression']}\n)", MANIFEST, "eval")
            return lambda scope: eval(code, self.names | scope)
        function = load(*source["function"])
        call = bind(function, [*self.given, *self.spec["sizes"], *self.firsts, "device", "dtype"], self.given)
        if (module := module_of(function)) is None:
            return lambda scope: call(scope.__getitem__)

        def run(scope: Json) -> object:
            floats = [
                dtype for dtype in DTYPES.values() if dtype.is_floating_point and scope["dtype"].is_floating_point
            ]
            with placed([module], {}, scope["device"], dict.fromkeys(floats, scope["dtype"])):
                return call(scope.__getitem__)

        return run

    def scope(self, inputs: list[Tensor], sizes: list[object], firsts: list[int], **more: object) -> Json:
        scope: Json = dict(zip(self.inputs.values(), inputs))
        for name in self.spec["backward"]:
            scope[name] = scope[name].detach().requires_grad_()
        scope.update(zip(self.spec["sizes"], sizes))
        scope.update(zip(self.firsts, firsts), **more)
        return scope

    def prepare(self, scope: Json) -> dict[str, Tensor]:
        """The op's own inputs, from generated ones."""
        made = self.preparer(scope)
        if isinstance(made, Mapping):
            for name in made.keys() - set(self.given):
                raise MisuseError(f"`prepare` returned `{name}`, which is none of {', '.join(self.given)}")
        results = [None] * len(self.given) if made is None else split(made, self.given)
        return {
            name: checked_input(name, scope[name] if each is None else each, scope[name])
            for name, each in zip(self.given, results)
        }

    def within(self, scope: Json) -> Any:
        """The context manager for both passes."""
        return self.context(scope) if self.context else NOTHING

    def forward(self, code: Code, scope: Json) -> list[Any]:
        if self.spec["mutates"]:
            scope = scope | {name: writable(scope[name]) for name in self.spec["mutates"]}
        return split(code(scope), self.returned)

    def conform(self, output: Any, dtype: torch.dtype, scope: Json) -> Any:
        """The output in its declared type, if the target may give it in its own."""
        return output

    def backward(self, outputs: list[Tensor], scope: Json) -> list[Tensor]:
        named = [(name, y, scope[f"grad_{name}"]) for name, y in zip(self.returned, outputs) if y.requires_grad]
        if not named:
            raise MisuseError("no output of it has a gradient, so there is no backward pass to run")
        incoming = [tiled(gradient, y) if name in self.any_shape else gradient for name, y, gradient in named]
        by = [scope[name] for name in self.spec["backward"]]
        return list(torch.autograd.grad([y for _, y, _ in named], by, incoming, materialize_grads=True))
