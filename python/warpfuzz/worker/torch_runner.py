"""One fork: it loads Python targets, runs their cases, and answers questions about the last one.

src/device/torch/messages.rs is the other side.
"""

from __future__ import annotations

import contextlib
import itertools
import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from . import screening, stand_in_triton, torch_reference
from .autotuning import Configurations
from .channel import Channel, Json
from .compiling import Watch
from .emulation import EmulatedMemory, Emulation
from .launches import Launches
from .learn.spec import learn
from .learn.target import LearntTarget
from .stand_in_cuda import GPU, needs_more
from .torch_errors import classify
from .torch_memory import DTYPES, CpuMemory, Damage, GpuMemory, cut, extremes, find_poison, joined, raw
from .torch_target import Target
from .user_code import NOTHING, describe_error, first_line, printable


class Runner:
    def __init__(self, channel: Channel, device: str, folder: str, guard_width: int) -> None:
        self.channel = channel
        self.device, self.emulation = torch.device("cpu" if device == "emu" else device), Emulation(channel)
        self.memory: CpuMemory | GpuMemory
        if device == "emu":
            GPU.install()
            stand_in_triton.install(self.emulation)
            self.memory = EmulatedMemory()
        else:
            self.memory = CpuMemory() if device == "cpu" else GpuMemory(self.device, folder, guard_width)
        self.watch, self.configurations = Watch(channel), Configurations()
        self.launches = Launches(self.memory.library if isinstance(self.memory, GpuMemory) else None)
        self.targets: list[Target] = []
        # Of the last run.
        self.target: Target
        self.tensors: dict[int, Tensor] = {}
        self.backward_raised = False

    def load(self, request: Json) -> None:
        try:
            with GPU.pretending():
                self.targets.append((LearntTarget if request["learnt"] else Target)(request))
        except BaseException as error:  # noqa: BLE001 - the user's code may raise anything, SystemExit too
            return self.channel.send({"error": describe_error(error, Target.files(request))})
        self.channel.send("ready")

    def select(self, request: Json) -> None:
        self.target = self.targets[request["target"]]
        self.channel.send("ready")

    def learn(self, request: Json) -> None:
        try:
            self.configurations.begin(0)
            learnt = learn(request, self.device)
            self.channel.send({"learnt": learnt})
        except BaseException as error:  # noqa: BLE001 - as above
            self.channel.send({"error": describe_error(error, None)})

    def prepare(self, request: Json) -> None:
        torch_reference.prepare(self.targets[request["target"]], request, self.channel)

    def run(self, request: Json) -> None:
        ended = self.attempt(request, request["cases"][0], self.begin(request))
        self.check(ended, with_inputs=True)
        self.emulation.end()
        self.tensors = {index: tensor for index, tensor in self.tensors.items() if not tensor.is_meta}
        ended |= {"has_kernels": self.emulation.has_kernels or self.configurations.has_launched}
        ended |= {"exhausted": self.memory.is_exhausted(), "unguarded": self.memory.has_lapsed()}
        ended["missing"] = [index for index in self.target.outputs if ended["status"] or index not in self.tensors]
        outputs = [b"" if index in ended["missing"] else raw(self.tensors[index]) for index in request["send"]]
        self.channel.send({"ended": ended | {"sent": list(map(len, outputs))}}, *outputs)

    def group(self, request: Json) -> None:
        data = self.begin(request)
        if not self.target.spec["on_cpu"]:
            self.launches.rest()
        endings: list[Json] = []
        # The check needs the inputs as well.
        held: list[Tensor] = []
        outputs: list[Tensor] = []
        with self.watch.watching():
            for case in itertools.takewhile(lambda _: not self.watch.has_compiled, request["cases"]):
                ended = self.attempt(request, case, None if endings else data)
                has_outputs = not (ended["raised"] or ended["wrong_shapes"] or ended.get("invalid"))
                own = [self.tensors[index] for index in request["send"] if has_outputs]
                ended["missing"] = [] if own else list(self.target.outputs)
                ended["sent"] = [output.nbytes for output in own]
                endings.append({name: value for name, value in ended.items() if value})
                held += self.tensors.values()
                outputs += own
        compiled = len(endings) - 1 if self.watch.has_compiled else None
        was_rejected = self.had_rejection(endings)
        status, damage = self.memory.check(with_inputs=True) if endings else (0, [])
        if status or damage or was_rejected or self.memory.is_exhausted() or self.memory.has_lapsed():
            endings, outputs = [], []
        self.channel.send({"group": [status, endings, compiled]}, joined(outputs))

    def had_rejection(self, endings: list[Json]) -> bool:
        """Whether a launch of this group was rejected. If its case did not look, a later one gets the error."""
        try:
            self.memory.flush()
        except RuntimeError:
            return True
        return any("CUDA error" in ended["raised"]["text"] for ended in endings if "raised" in ended)

    def check(self, ended: Json, with_inputs: bool) -> None:
        """Adds the damage that is new since the last check."""
        ended["status"], found = self.memory.check(with_inputs)
        for damage in found:
            if all(known["address"] != damage[0] for known in ended["damage"]):
                ended["damage"].append(self.locate(damage) | {"address": damage[0], "backward": ended["backward"]})

    def begin(self, request: Json) -> bytearray:
        self.target = self.targets[request["target"]]
        return bytearray(self.channel.read(request["bytes"]))

    def forget(self) -> None:
        """Frees the tensors of the last case."""
        self.tensors = {}
        if self.backward_raised:
            # Autograd's queue holds what is left of a failed pass until another one runs.
            with torch.enable_grad():
                torch.autograd.backward(torch.ones((), device="cpu", requires_grad=True).neg())
            self.backward_raised = False

    def release(self, request: Json) -> None:
        self.forget()
        self.memory.release()
        self.channel.send("ready")

    def attempt(self, request: Json, case: Json, data: bytearray | None) -> Json:
        """Runs a case, and leaves its memory unchecked. The first of a request brings the data."""
        self.forget()
        ended: Json = {"status": 0, "raised": None, "backward": False, "damage": [], "wrong_shapes": [], "sizes": []}
        target, scope = self.target, None
        self.configurations.begin(case["variant"])
        ended["configurations"], ended["launches"] = self.configurations.used, []
        try:
            if data is not None:
                self.memory.begin(case["settings"], data)
            inputs = self.memory.prepare(case["settings"], case["inputs"])
            self.tensors.update(zip(target.inputs, inputs))
            if GPU.is_installed:
                self.emulation.begin(self.tensors, case["inputs"])
            if why := screening.before_run(target, inputs, case, is_alone=request["do"] == "run"):
                return ended | {"invalid": why}
            dtype, device = DTYPES[case["dtype"] or "f32"], GPU.backing if GPU.is_installed else self.device
            scope = target.scope(inputs, case["sizes"], [0] * len(target.firsts), device=device, dtype=dtype)
            if request["do"] == "run":
                with self.memory.recording(ended["sizes"]) if request["record"] else NOTHING, self.watch.watching():
                    self.passes(request, case, scope, ended)
            else:
                self.passes(request, case, scope, ended)
        except BaseException as error:  # noqa: BLE001 - as above
            self.backward_raised = ended["backward"]
            if self.emulation.has_kernels and needs_more(error):
                return ended | {"invalid": f"it needs more of CUDA than the emulator has: {first_line(error)}"}
            if scope and not ended["backward"] and (why := screening.same_refusal(target, inputs, case, error)):
                return ended | {"invalid": why}
            again = (lambda: None) if ended["backward"] or scope is None else self.forward_pass(scope)
            ended["raised"] = {
                "free": self.memory.free(),
                "type": type(error).__name__,
                "text": first_line(error),
                "error": describe_error(error, Target.files(target.spec)),
                "origin": classify(error, again),
            }
            if request["do"] == "run":
                with contextlib.suppress(RuntimeError):
                    self.memory.flush()
        return ended

    def forward_pass(self, scope: Json) -> Callable[[], object]:
        def run() -> object:
            with GPU.pretending(), self.target.within(scope):
                return self.target.forward(self.target.code, scope)

        return run

    def passes(self, request: Json, case: Json, scope: Json, ended: Json) -> None:
        """Runs forward and, if that gives all of its outputs, backward."""
        target, is_alone = self.target, request["do"] == "run"
        # A group with a reference in Rust runs so fast that listing its launches would slow it down.
        listed_in = self.launches.listed_in if is_alone or target.spec["on_cpu"] else lambda *_: NOTHING
        launches, waits = ended["launches"], is_alone and request["waits"]
        if is_alone:
            self.channel.send({"started": {"backward": False}})
        with GPU.pretending(), target.within(scope):
            with listed_in(launches, waits, False):
                outputs = target.forward(target.code, scope)
            outputs = [target.conform(y, DTYPES[dtype], scope) for y, (dtype, _) in zip(outputs, case["outputs"])]
            ended["wrong_shapes"] = self.keep(outputs, case["outputs"], is_alone)
            if ended["wrong_shapes"] or not target.spec["backward"]:
                return
            if is_alone:
                self.check(ended, with_inputs=False)
            if not ended["status"]:
                ended["backward"] = True
                if is_alone:
                    self.channel.send({"started": {"backward": True}})
                with listed_in(launches, waits, True):
                    outputs += target.backward(outputs, scope)
                ended["wrong_shapes"] = self.keep(outputs, case["outputs"], is_alone)

    def keep(self, outputs: list[Any], specs: list[Any], is_alone: bool) -> list[tuple[int, str]]:
        """Returns the outputs that do not fit the op, each with what it is instead."""
        if is_alone:
            self.memory.flush()
        wrong, any_shape = [], self.target.spec["any_shape"]
        for index, output, (dtype, shape) in zip(self.target.outputs, outputs, specs):
            if not isinstance(output, Tensor):
                wrong.append((index, printable(f"{output!r:.60}")))
            elif output.dtype != DTYPES[dtype] or not (list(output.shape) == shape or index in any_shape):
                named = next((name for name, own in DTYPES.items() if own == output.dtype), output.dtype)
                wrong.append((index, f"{named} {list(output.shape)}"))
            else:
                self.tensors[index] = output.detach()
        return wrong

    def locate(self, damage: Damage) -> Json:
        address, buffer, size = damage
        for index, tensor in self.tensors.items():
            if tensor.numel() and tensor.untyped_storage().data_ptr() == buffer:
                start = tensor.data_ptr() if index in self.target.inputs else buffer
                return {"tensor": index, "at": address - start, "bytes": size}
        return {"tensor": None, "at": address - buffer, "bytes": size}

    def read(self, request: Json) -> None:
        output, start, end = self.tensors[request["output"]], request["start"], request["end"]
        if output.is_contiguous():
            elements = raw(output.view(-1)[start:end])
        else:
            elements = raw(output.take(torch.arange(start, end, device=output.device)))
        self.channel.send({"bytes": len(elements)}, elements)

    def shape(self, request: Json) -> None:
        self.channel.send({"shape": list(self.tensors[request["output"]].shape)})

    def block(self, request: Json) -> None:
        elements = raw(cut(self.tensors[request["output"]], request["block"]))
        self.channel.send({"bytes": len(elements)}, elements)

    def fold(self, request: Json) -> None:
        axis, both = request["axis"], b""
        # The case may have left no memory for it.
        with contextlib.suppress(RuntimeError):
            front = self.tensors[request["output"]].narrow(axis, 0, request["length"])
            both = b"".join(map(raw, extremes(front, axis, request["slices"])))
        self.channel.send({"bytes": len(both)}, both)

    def scan(self, request: Json) -> None:
        for index in self.target.outputs:
            if index in self.tensors and (found := find_poison(self.tensors[index])):
                return self.channel.send({"suspect": {"output": index, "flat": found[0], "bits": found[1]}})
        self.channel.send({"suspect": None})

    def evaluate(self, request: Json) -> None:
        torch_reference.evaluate(self.target, request, self.channel)


def serve(channel: Channel, device: str, folder: str, guard_width: int) -> None:
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    # A fault in the backward pass must not end up in a thread of its own.
    torch.autograd.set_multithreading_enabled(False)
    torch.backends.cudnn.allow_tf32 = False
    torch.backends.cuda.matmul.allow_tf32 = False
    try:
        runner = Runner(channel, device, folder, guard_width)
    except (RuntimeError, OSError) as error:
        return channel.send({"error": {"message": printable(str(error))}})
    channel.send("ready")
    for request in channel.requests():
        try:
            getattr(runner, request["do"])(request)
        except Exception as error:  # noqa: BLE001 - a mistake of ours must not pass for the target's crash
            channel.send({"error": describe_error(error, [])})
