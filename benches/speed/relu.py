"""A reference for NumPy's arrays and PyTorch's tensors alike."""

from typing import Any


def relu(x: Any) -> Any:
    return x.clip(0)
