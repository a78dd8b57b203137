"""What `python.toml` fuzzes."""

import torch  # type: ignore[import-not-found, unused-ignore]


def softmax(x: torch.Tensor) -> torch.Tensor:
    return torch.softmax(x, -1)
