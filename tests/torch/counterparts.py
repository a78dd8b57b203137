"""PyTorch's answer, on the CPU and in float64, for each built-in op.

Reads one case a line on stdin and prints its outputs. Both are JSON, in which a float travels as
the integer that has its bits.
"""

from __future__ import annotations

import json
import math
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

Outputs = dict[str, Tensor]


@dataclass
class Case:
    sizes: dict[str, int]
    inputs: dict[str, Tensor]

    def __getitem__(self, name: str) -> Tensor:
        return self.inputs[name]

    def along(self, axes: str, *names: str) -> dict[str, Any]:
        """Keyword arguments such as `stride=[stride_h, stride_w]`."""
        return {name: [self.sizes[f"{name.removesuffix('_size')}_{axis}"] for axis in axes] for name in names}

    def flag(self, name: str) -> bool:
        return self.sizes[name] == 1

    def wrapped(self, extent: str) -> Tensor:
        return torch.where(self["index"] < 0, self["index"] + self.sizes[extent], self["index"])

    @property
    def eps(self) -> float:
        return 10.0 ** -self.sizes["eps_digits"]


def argmax(c: Case) -> Outputs:
    return {"values": c["x"].amax(1), "indices": c["x"].argmax(1)}


def attention(c: Case) -> Outputs:
    queries, keys = c.sizes["queries"], c.sizes["keys"]
    lead = [keys, 0, keys - queries][c.sizes["causal"]]
    mask = c["mask"].bool().tril(lead).unsqueeze(1)
    k, v = (c[name].repeat_interleave(c.sizes["group"], 1) for name in "kv")
    scores = c["q"] @ k.mT / math.sqrt(c.sizes["head_dim"])
    return {
        "y": functional.scaled_dot_product_attention(c["q"], k, v, mask),
        "logsumexp": scores.masked_fill(~mask, -math.inf).logsumexp(-1),
    }


def avg_pool2d(c: Case) -> Outputs:
    window = c.along("hw", "kernel_size", "stride", "padding")
    flags: dict[str, Any] = {name: c.flag(name) for name in ["ceil_mode", "count_include_pad"]}
    return {"y": functional.avg_pool2d(c["x"], **window, **flags)}


def distances(a: Tensor, b: Tensor) -> Tensor:
    return (a.unsqueeze(-2) - b.unsqueeze(-3)).square().sum(-1)


def ball_query(c: Case) -> Outputs:
    points, samples = c.sizes["points"], c.sizes["samples"]
    within = distances(c["queries"], c["clouds"]) < (c.sizes["radius_16ths"] / 16) ** 2
    ranked = torch.where(within, torch.arange(points), points).sort().values
    found = functional.pad(ranked, (0, samples), value=points)[..., :samples]
    first = torch.where(found[..., :1] < points, found[..., :1], 0)
    return {"indices": torch.where(found < points, found, first if c.flag("pad_with_first") else -1)}


def batch_norm(c: Case) -> Outputs:
    y, mean, rstd = torch.native_batch_norm(c["x"], c["weight"], c["bias"], None, None, True, 0.0, c.eps)
    return {"y": y, "mean": mean, "rstd": rstd, "variance": c["x"].var((0, 2), correction=0)}


def binary(c: Case) -> Outputs:
    operations: list[Callable[[Tensor, Tensor], Tensor]] = [torch.add, torch.sub, torch.mul, torch.div]
    return {"y": operations[c.sizes["operation"]](c["a"], c["b"])}


def convolution(c: Case, axes: str) -> Outputs:
    convolve = functional.conv2d if axes == "hw" else functional.conv3d
    window = c.along(axes, "stride", "padding", "dilation")
    return {"y": convolve(c["x"], c["weight"], c["bias"], groups=c.sizes["groups"], **window)}


def conv_transpose3d(c: Case) -> Outputs:
    window = c.along("dhw", "stride", "padding", "dilation", "output_padding")
    return {"y": functional.conv_transpose3d(c["x"], c["weight"], **window)}


def cross_entropy(c: Case) -> Outputs:
    loss = functional.cross_entropy(c["logits"], c["target"], reduction="none", ignore_index=c.sizes["ignore_index"])
    return {"loss": loss, "logsumexp": c["logits"].logsumexp(1)}


def embedding_backward(c: Case) -> Outputs:
    table = torch.zeros(c.sizes["rows"], c.sizes["features"], dtype=torch.float64, requires_grad=True)
    padding = c.sizes["padding_index"]
    y = functional.embedding(c["index"], table, None if padding < 0 else padding)
    return {"grad_table": torch.autograd.grad(y, table, c["grad_y"])[0]}


def farthest_points(c: Case) -> Outputs:
    chosen = torch.full((c.sizes["batch"], c.sizes["samples"]), -1)
    for row, cloud, length in zip(chosen, c["clouds"], c["lengths"].tolist(), strict=True):
        row[0] = c.sizes["start"]
        for step in range(1, min(len(row), length)):
            nearest = distances(cloud[:length], cloud[row[:step]]).amin(1)
            # The last of equals, so that the reference has to follow a choice other than its own.
            row[step] = length - 1 - nearest.flip(0).argmax()
    return {"chosen": chosen}


def layer_norm(c: Case) -> Outputs:
    y, mean, rstd = torch.native_layer_norm(c["x"], [c.sizes["cols"]], c["weight"], c["bias"], c.eps)
    return {"y": y, "mean": mean.squeeze(1), "rstd": rstd.squeeze(1)}


def matmul(c: Case) -> Outputs:
    a, b = (c[name].mT if c.flag(f"transpose_{name}") else c[name] for name in "ab")
    return {"c": a @ b + c["bias"]}


def max_pool1d(c: Case) -> Outputs:
    window = [c.sizes[name] for name in ["kernel", "stride", "padding", "dilation"]]
    y, indices = torch.max_pool1d_with_indices(c["x"], *window)  # type: ignore[arg-type]
    return {"y": y, "indices": indices}


def max_pool1d_backward(c: Case) -> Outputs:
    c["x"].requires_grad_()
    return {"grad_x": torch.autograd.grad(max_pool1d(c)["y"], c["x"], c["grad_y"])[0]}


def max_pool2d(c: Case) -> Outputs:
    window = c.along("hw", "kernel_size", "stride", "padding", "dilation")
    y, indices = functional.max_pool2d(c["x"], **window, ceil_mode=c.flag("ceil_mode"), return_indices=True)
    return {"y": y, "indices": indices}


def rms_norm(c: Case) -> Outputs:
    y = functional.rms_norm(c["x"], [c.sizes["cols"]], c["weight"], c.eps)
    return {"y": y, "rstd": (c["x"].square().mean(1) + c.eps).rsqrt()}


def sparse_kernel_map(c: Case) -> Outputs:
    coords, taps, stride = c["coords"], c.sizes["taps"], c.sizes["stride"]
    offsets = torch.cartesian_prod(*[torch.arange(c.sizes["kernel"])] * 3)
    source, tap = torch.cartesian_prod(torch.arange(len(coords)), torch.arange(taps)).unbind(1)
    shifted = coords[source, 1:] + c.sizes["padding"] - offsets[tap]
    extents = torch.tensor([c.sizes[f"out_{axis}"] for axis in "xyz"])
    feeds = ((shifted % stride == 0) & (shifted >= 0) & (shifted // stride < extents)).all(1)
    fed = torch.cat([coords[source, :1], shifted // stride], 1)[feeds]
    points = coords if stride == 1 else torch.unique(fed, dim=0)
    rows = {tuple(point): row for row, point in enumerate(points.tolist())}
    table = torch.full((len(points), taps), -1)
    for point, by, through in zip(fed.tolist(), source[feeds].tolist(), tap[feeds].tolist(), strict=True):
        if tuple(point) in rows:
            table[rows[tuple(point)], through] = by
    return {"count": torch.tensor([len(points)]), "out_coords": points, "map": table}


def top_k(c: Case) -> Outputs:
    values, indices = c["x"].topk(c.sizes["k"], largest=c.flag("largest"))
    return {"values": values, "indices": indices}


COUNTERPARTS: dict[str, Callable[[Case], Outputs]] = {
    "argmax": argmax,
    "attention": attention,
    "avg_pool2d": avg_pool2d,
    "ball_query": ball_query,
    "batch_norm": batch_norm,
    "binary": binary,
    "conv2d": lambda c: convolution(c, "hw"),
    "conv3d": lambda c: convolution(c, "dhw"),
    "conv_transpose3d": conv_transpose3d,
    "cross_entropy": cross_entropy,
    "cumsum": lambda c: {"y": c["x"].cumsum(1)},
    "embedding_backward": embedding_backward,
    "farthest_points": farthest_points,
    "gather": lambda c: {"y": c["x"].gather(1, c.wrapped("length"))},
    "gelu": lambda c: {"y": functional.gelu(c["x"], approximate="tanh" if c.flag("approximate") else "none")},
    "index_select": lambda c: {"y": c["table"].index_select(1, c.wrapped("rows"))},
    "layer_norm": layer_norm,
    "matmul": matmul,
    "max_pool1d": max_pool1d,
    "max_pool1d_backward": max_pool1d_backward,
    "max_pool2d": max_pool2d,
    "relu": lambda c: {"y": c["x"].relu()},
    "rms_norm": rms_norm,
    "scatter_add": lambda c: {"y": c["base"].scatter_add(1, c.wrapped("length"), c["source"])},
    "silu": lambda c: {"y": functional.silu(c["x"])},
    "softmax": lambda c: {"y": c["x"].softmax(1)},
    "sparse_kernel_map": sparse_kernel_map,
    "strided_copy": lambda c: {"y": c["x"].clone()},
    "sum": lambda c: {"y": c["x"].sum(1)},
    "top_k": top_k,
}


def decode(array: dict[str, Any]) -> Tensor:
    words = torch.tensor(array["words"], dtype=torch.int64).reshape(array["shape"])
    return words.view(torch.float64) if array["is_float"] else words


def encode(tensor: Tensor) -> dict[str, Any]:
    flat = tensor.detach().flatten().clone(memory_format=torch.contiguous_format)
    words = flat.view(torch.int64) if flat.numel() > 0 else flat
    return {"shape": list(tensor.shape), "is_float": tensor.is_floating_point(), "words": words.tolist()}


def main() -> None:
    torch.set_num_threads(1)
    for line in sys.stdin:
        request = json.loads(line)
        case = Case(request["sizes"], {name: decode(array) for name, array in request["inputs"].items()})
        try:
            outputs = COUNTERPARTS[request["op"]](case)
        except Exception as error:
            error.add_note(f"in {request['op']} with {case.sizes}")
            raise
        print(json.dumps({name: encode(tensor) for name, tensor in outputs.items()}), flush=True)


if __name__ == "__main__":
    main()
